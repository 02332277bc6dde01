"""Executing a command stream on given regions of memory."""

from collections.abc import Callable, Mapping

import numpy as np

from tosagen.deploy.ethos_u.stream.convolution import convolve, convolve_depthwise
from tosagen.deploy.ethos_u.stream.dma import copy
from tosagen.deploy.ethos_u.stream.elementwise import elementwise
from tosagen.deploy.ethos_u.stream.errors import StreamError
from tosagen.deploy.ethos_u.stream.machine import Machine, WeightCache
from tosagen.deploy.ethos_u.stream.memory import Bytes
from tosagen.deploy.ethos_u.stream.payload import read_payload
from tosagen.deploy.ethos_u.stream.pooling import pool
from tosagen.deploy.ethos_u.stream.registers import LONG
from tosagen.deploy.ethos_u.stream.resize import resize

Region = bytes | bytearray | memoryview | Bytes

_STOP = 0x00
_WITHOUT_EFFECT = {0x01, 0x11, 0x12, 0x13}
"""An interrupt, the two waits, and the mask of the performance counters."""
_U55_OPERATIONS: dict[int, tuple[str, Callable[[Machine, int], None]]] = {
    0x02: ("CONV", convolve),
    0x03: ("DEPTHWISE", convolve_depthwise),
    0x05: ("POOL", pool),
    0x06: ("ELEMENTWISE", elementwise),
    0x10: ("DMA_START", copy),
}
_U85_OPERATIONS = _U55_OPERATIONS | {0x07: ("RESIZE", resize)}


class CommandStream:
    """The payload that a driver is given. Weights that it has decoded are kept for later runs."""

    def __init__(self, payload: bytes) -> None:
        self.hardware, self._words = read_payload(payload)
        self._weights: WeightCache = {}

    def execute(self, regions: Mapping[int, Region]) -> None:
        """Run it, changing the regions in place. They are numbered like a driver's base addresses.

        Regions may overlap, and one that cannot be written, such as `bytes`, stands for flash.
        """
        memory = {number: np.frombuffer(data, np.uint8) for number, data in regions.items()}
        machine = Machine(self.hardware, memory, self._weights)
        operations = _U85_OPERATIONS if machine.is_u85 else _U55_OPERATIONS
        names, values = machine.registers.names, machine.registers.values
        words = enumerate(self._words)
        for index, word in words:
            code, parameter = word & 0xFFFF, word >> 16
            if code in names:
                second = next(words, (0, 0))[1] if code & LONG else 0
                values[names[code]] = parameter | second << 16
            elif code in operations:
                name, operation = operations[code]
                try:
                    operation(machine, parameter)
                except StreamError as error:
                    raise StreamError(f"{name} at byte {4 * index:#x} stopped: {error}") from None
            elif code == _STOP:
                return
            elif code not in _WITHOUT_EFFECT:
                raise StreamError(
                    f"the interpreter does not know command {code:#06x}, at byte {4 * index:#x},"
                    f" for {self.hardware.name}"
                )
        raise StreamError("the command stream ends without a STOP")
