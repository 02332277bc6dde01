"""Choosing the input that firmware tests itself with.

It is made of random codes, because a user's sample must not end up in firmware. Loud noise can
drive a classifier's outputs to the ends of their range, where a fault would not show. Quieter
noise is then tried too.
"""

import numpy as np

from tosagen.backend.reference.model import ReferenceModel
from tosagen.deploy.ethos_u.stream_check import Call, random_call
from tosagen.errors import TosagenError
from tosagen.pytorch.program import Port, Program
from tosagen.tosa.graph import NDArray

_ATTENUATIONS = (4, 16, 64)
_ENOUGH = 1024
"""Outputs that lie this many steps from saturation, in all, would show a fault."""


def self_test_call(program: Program) -> Call:
    best = loud = random_call(program.flatbuffer)
    if not any(port.qparams for port in program.inputs):
        return best
    model = ReferenceModel(program.flatbuffer)
    for factor in _ATTENUATIONS:
        if _room(best, program) >= _ENOUGH:
            break
        inputs = [_quieter(*each, factor) for each in zip(loud.inputs, program.inputs, strict=True)]
        try:
            call = Call(inputs, model.run(inputs))
        except TosagenError:  # The file's result is not defined for these codes.
            continue
        best = max(best, call, key=lambda each: _room(each, program))
    return best


def _quieter(codes: NDArray, port: Port, factor: int) -> NDArray:
    if port.zero_point is None:
        return codes
    values = _as_declared(codes, port).astype(np.int64) - port.zero_point
    return (values // factor + port.zero_point).astype(codes.dtype)


def _room(call: Call, program: Program) -> int:
    """How many steps the quantised outputs lie from the nearer end of their range, in all."""
    room = 0
    for codes, port in zip(call.outputs, program.outputs, strict=True):
        if port.qparams:
            declared = _as_declared(codes, port)
            ends, values = np.iinfo(declared.dtype), declared.astype(np.int64)
            room += int(np.minimum(values - ends.min, ends.max - values).sum())
    return room


def _as_declared(codes: NDArray, port: Port) -> NDArray:
    """TOSA 1 stores unsigned codes as signed ones."""
    return codes.view(f"{'i' if port.dtype.is_signed else 'u'}{codes.itemsize}")
