"""The smallest graph that shows each defect of Vela's.

`python -m tests.deploy.ethos_u.defects FOLDER` writes each as a file, with inputs and the right
outputs, and prints what Vela's stream gives.
"""

import sys
from pathlib import Path

import numpy as np

from tests.support.vela import SYSTEMS, stream_fault
from tosagen.backend.builder import FoldingBuilder
from tosagen.backend.reference.model import ReferenceModel
from tosagen.backend.wire.write import write
from tosagen.deploy.ethos_u.stream_check import Call
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import NUMPY_TYPES
from tosagen.tosa.graph import TosaGraph
from tosagen.tosa.targets.specification import as_specification

I8, I16, I32 = DType.INT8, DType.INT16, DType.INT32
_PEAKS = {I8: 2**7, I16: 2**15, I32: 2**20, DType.BOOL: 2}
GRAPHS = {}


def shows(*inputs):
    """Register a function of a builder and of inputs, which are given as types and shapes."""
    return lambda build: GRAPHS.setdefault(build.__name__, (build, inputs))


def reproduction(name):
    return example(*GRAPHS[name])


def example(build, ports):
    """Give the file, and a call of it on the reference model."""
    graph, random = TosaGraph("TOSA-1.0+INT+int16"), np.random.default_rng(0)
    results = build(FoldingBuilder(graph), *(graph.add_input(s, dtype) for dtype, *s in ports))
    graph.outputs = results if isinstance(results, list) else [results]
    inputs = [
        random.integers(-_PEAKS[t.dtype], _PEAKS[t.dtype], t.shape).astype(NUMPY_TYPES[t.dtype])
        for t in graph.inputs
    ]
    file = write(graph)
    return file, Call(inputs, ReferenceModel(file).run(inputs))


def scaled(b, x, dtype, *shifts):
    """Multiply by 3 / 2**shift, with a shift for each channel or one for all."""
    return b.raw.rescale(
        x,
        multiplier=[3 << 29] * len(shifts),
        shift=[29 + shift for shift in shifts],
        scale32=True,
        rounding_mode="SINGLE_ROUND",
        per_channel=len(shifts) > 1,
        output=dtype,
    )


def ones(b, dtype, *shape):
    return b.graph.add_const(shape, dtype, 1)


def convolved(b, x, pad=(0, 0, 0, 0), taps=1, sums=I32):
    weights, bias = ones(b, I8, 2, 1, taps, x.shape[3]), ones(b, sums, 2)
    return b.raw.conv2d(x, weights, bias, pad=pad, stride=(1, 1), dilation=(1, 1), acc_type=sums)


@shows((I32, 16), (I32, 16))
def long_product_shift(b, x, y):
    return b.raw.mul(x, y, shift=32)


@shows((I16, 16))
def saturating_cast(b, x):
    return b.raw.cast(x, output=I8)


@shows((I8, 16), (I8, 16))
def unequal_factors(b, x, y):
    return b.rescale(b.add(b.rescale(x, I32, 8), b.rescale(y, I32)), I16)


@shows((I8, 1, 1, 4, 1))
def thin_transposed_convolution(b, x):
    weights, bias = ones(b, I8, 1, 2, 2, 1), ones(b, I32, 1)
    return b.raw.transpose_conv2d(
        x, weights, bias, out_pad=(-1, 0, 0, 0), stride=(2, 2), acc_type=I32
    )


@shows((I32, 2, 2, 2, 2, 2))
def scalar_of_rank_five(b, x):
    return b.sub(1, x)


@shows((I32, 4, 1))
def broadcast_of_a_view(b, x):
    return b.sub(x, b.reshape(x, 1, 4))


@shows((DType.BOOL, 1, 1), (I8, 1, 16), (I8, 1, 16))
def selection_of_a_view(b, mask, x, y):
    return [b.reshape(x, 16, 1), b.raw.select(mask, x, y)]


@shows((I32, 2, 8), (I32, 4, 4))
def shared_rescale(b, x, y):
    z = b.reshape(scaled(b, x, I32, 3), 4, 4)
    return [b.add(z, y), b.sub(z, y)]


@shows((I8, 1, 8, 16, 2))
def reduction_of_a_column(b, x):
    return b.raw.reduce_max(b.reshape(b.slice(x, 3, 0, 1), 8, 16), axis=1)


@shows((I8, 2, 3, 4, 4))
def emulated_minimum(b, x):
    return b.reshape(b.raw.reduce_min(x, axis=2), 2, 1, 3, 1, 4)


@shows((I8, 2, 3, 1))
def transposed_output(b, x):
    y = b.reshape(x, 2, 3)
    return [y, b.transpose(y, 1, 0)]


@shows((I32, 5, 4, 3, 2))
def transposed_constant(b, x):
    values = b.constant(np.arange(120, dtype=np.int32).reshape(2, 3, 4, 5), I32)
    return b.add(x, b.transpose(values, 3, 2, 1, 0))


@shows((I8, 1, 1, 8, 4))
def lost_saturation(b, x):
    return scaled(b, b.rescale(convolved(b, x), I8), I8, 3)


@shows((I8, 1, 4, 4, 1))
def late_saturation(b, x):
    return scaled(b, b.raw.max_pool2d(x, kernel=(2, 2), stride=(2, 2), pad=(0,) * 4), I16, 0)


@shows((I8, 1, 1, 2, 1))
def channels_after_a_reshape(b, x):
    return scaled(b, b.reshape(convolved(b, x), 4), I8, 2, 3, 4, 5)


@shows((I8, 1, 4, 4), (I8, 1, 4, 2))
def channels_of_a_product(b, x, y):
    return scaled(b, b.raw.matmul(x, y, output=I32), I8, 9, 11)


@shows((I16, 1, 1, 4, 2))
def rescale_by_one(b, x):
    return b.widen(b.rescale(convolved(b, x, sums=DType.INT48), I16))


@shows((I8, 4, 1), (I8, 4, 1))
def rescale_of_a_join(b, x, y):
    return scaled(b, b.join([x, y], 1), I8, 2, 4)


@shows((I8, 1, 4, 8), (I8, 1, 4, 4))
def product_of_a_slice(b, x, y):
    return b.raw.matmul(b.slice(x, 2, 4, 4), y, output=I32)


@shows((I8, 2, 1, 4, 2))
def window_on_a_slice(b, x):
    return convolved(b, b.slice(x, 3, 1, 1), pad=(0, 0, 1, 1), taps=3)


@shows((I8, 2, 5, 1, 1))
def average_of_a_part(b, x):
    return b.raw.avg_pool2d(x, kernel=(3, 1), stride=(4, 1), pad=(0, 2, 0, 0), acc_type=I32)


@shows((I8, 1, 3, 4, 2), (I8, 1, 4, 5, 2))
def transposed_convolution_into_a_part(b, x, y):
    weights, bias = ones(b, I8, 2, 2, 2, 2), ones(b, I32, 2)
    sums = b.raw.transpose_conv2d(x, weights, bias, out_pad=(0,) * 4, stride=(1, 1), acc_type=I32)
    return b.join([y, scaled(b, sums, I8, 4)], 3)


@shows((I8, 3, 5, 1, 1))
def slice_of_another_rank(b, x):
    return scaled(b, b.reshape(b.block(x, (1, 3, 0, 0), (2, 2, 1, 1)), 1, 2, 2, 1, 1), I16, 0)


@shows((I8, 1, 2, 2, 2), (I8, 1, 2, 2, 4))
def multiplier_into_a_part(b, x, y):
    window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": I32}
    sums = b.raw.depthwise_conv2d(x, ones(b, I8, 1, 1, 2, 2), ones(b, I32, 4), **window)
    return b.join([y, scaled(b, sums, I8, 2)], 3)


@shows((I8, 2, 3, 4), (I8, 2, 4, 3), (I8, 1, 2, 3, 3))
def product_into_a_part(b, x, y, z):
    product = scaled(b, b.raw.matmul(x, y, output=I32), I8, 9)
    return b.join([z, b.reshape(product, 1, 2, 3, 3)], 2)


@shows((I8, 4, 8))
def reduction_of_a_part(b, x):
    return b.raw.reduce_max(b.slice(x, 1, 1, 2), axis=1)


@shows((I16, 4, 8))
def rescale_of_a_part(b, x):
    return b.rescale(b.slice(x, 0, 1, 1), I32, 1)


@shows((I32, 2, 32800))
def deep_copy(b, x):
    return b.slice(x, 0, 1, 1)


@shows((I16, 16))
def chained_tables(b, x):
    rising, falling = (b.constant(np.arange(513, dtype=np.int16) * step, I16) for step in (9, -9))
    return b.raw.table(b.rescale(b.add(b.raw.table(x, table=rising), 1), I16, -7), table=falling)


@shows((I8, 1, 1, 1, 2))
def reversed_channels(b, x):
    return b.raw.reverse(scaled(b, convolved(b, x), I8, 3), axis=3)


def size_for(name, npu):
    """The member of an NPU's family that shows a defect."""
    return "ethos-u85-2048" if name == "reversed_channels" else npu


def main(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in GRAPHS:
        file, call = reproduction(name)
        Path(folder, f"{name}.tosa").write_bytes(file)
        np.savez(Path(folder, f"{name}_inputs.npz"), *call.inputs)
        np.savez(Path(folder, f"{name}_outputs.npz"), *call.outputs)
        for npu in SYSTEMS:
            if name in as_specification(npu).npu.defects:
                print(
                    f"{name}, {npu}: {stream_fault(size_for(name, npu), file, [call]) or 'exact'}"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
