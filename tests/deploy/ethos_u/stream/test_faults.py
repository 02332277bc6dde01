"""The interpreter stops, with a clear error, at whatever an NPU could not run as meant."""

import io
import struct

import numpy as np
import pytest

from tests.support.vela import U55, U85, compile_for
from tosagen.deploy.ethos_u.stream.archive import VelaArchive
from tosagen.deploy.ethos_u.stream.errors import StreamError
from tosagen.deploy.ethos_u.stream.interpreter import CommandStream

MODELS = pytest.importorskip("tests.deploy.ethos_u.stream.tflite_models").MODELS
pytestmark = pytest.mark.vela

STOP, CONV = struct.pack("<I", 0xFFFF0000), struct.pack("<I", 2)
CODES = np.arange(270).astype(np.int8)


@pytest.fixture(scope="module", params=[U55, U85])
def data(request):
    return compile_for(request.param, MODELS["thin_convolution-int8"](), "tflite").archive


def changed(data, **changes):
    """Save the archive again, with some arrays changed by functions, or left out."""
    with np.load(io.BytesIO(data)) as arrays:
        kept = {name: arrays[name] for name in arrays if "quantization" not in name}
    kept |= {name: np.frombuffer(kept[name].tobytes(), np.uint8) for name in kept if "data" in name}
    for name, change in changes.items():
        array = kept.pop(name)
        if change:
            kept[name] = change(array)
    np.savez(file := io.BytesIO(), **kept)
    return file.getvalue()


def replacing(old, new):
    def change(stream):
        words = stream.view("<u4").copy()
        words[np.flatnonzero(words == np.frombuffer(old, "<u4"))[-1]] = new
        return words.view(np.uint8)

    return change


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cmd_data": None}, "not a raw output of Vela"),
        ({"cmd_data": lambda s: s[4:]}, "not a command stream"),
        ({"cmd_data": lambda s: s[:-8]}, "cut short"),
        ({"cmd_data": replacing(STOP, 0x11)}, "without a STOP"),
        ({"cmd_data": replacing(CONV, 0x0F)}, "does not know command 0x000f"),
        ({"cmd_data": replacing(CONV, 0x3F0006)}, "does not know elementwise mode 63"),
        ({"weight_data": lambda w: w[:64]}, r"CONV at byte \w+ stopped: it reads .* of region 0"),
        ({"weight_data": np.zeros_like}, "weights are (damaged|too few)"),
        ({"scratch_size": lambda n: n - 32}, "region 1"),
        ({"scratch_size": lambda n: -n}, "regions cannot have"),
        ({"input_offset": lambda at: at + 10**6}, "an input lies outside region 1"),
        ({"output_elem_size": lambda size: size * 3}, "3-byte values"),
        ({"input_shape": lambda shape: shape.ravel()}, "not an intact"),
    ],
)
def test_a_damaged_archive_is_refused(data, changes, message):
    expected = VelaArchive(data).run([CODES])
    with pytest.raises(StreamError, match=message):
        VelaArchive(changed(data, **changes)).run([CODES])
    np.testing.assert_array_equal(VelaArchive(data).run([CODES], seed=5), expected)


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-99], lambda d: d[:200] + d[201:]])
def test_a_damaged_file_is_refused(data, damage):
    with pytest.raises(StreamError, match="not an intact"):
        VelaArchive(damage(data))


def test_a_changed_bit_raises_nothing_but_a_stream_error(data):
    archive, random, stopped = VelaArchive(data), np.random.default_rng(0), 0
    for _ in range(300):
        stream = bytearray(archive.command_stream)
        stream[random.integers(len(stream))] ^= 1 << random.integers(8)
        try:
            CommandStream(bytes(stream)).execute(
                {0: archive.weights, 1: bytearray(archive.scratch_size)}
            )
        except StreamError:
            stopped += 1
    assert 0 < stopped < 300


@pytest.mark.parametrize("inputs", [[], [CODES[1:]], [CODES.view(np.int16)]])
def test_wrong_inputs_are_refused(data, inputs):
    with pytest.raises(StreamError, match=r"takes 1 inputs|must be 270 integers of 8 bits"):
        VelaArchive(data).run(inputs)


def test_it_runs_in_the_callers_memory(data):
    archive = VelaArchive(data)
    (source,), (target,), scratch = archive.inputs, archive.outputs, bytearray(archive.scratch_size)
    scratch[source.offset : source.offset + source.size] = CODES.tobytes()
    with pytest.raises(StreamError, match=r"writes .* which is read-only"):
        CommandStream(archive.command_stream).execute({0: archive.weights, 1: bytes(scratch)})
    CommandStream(archive.command_stream).execute({0: archive.weights, 1: scratch})
    assert scratch[target.offset :][: target.size] == archive.run([CODES])[0].tobytes()


def test_memory_that_was_never_written_is_noise(data):
    idle = VelaArchive(changed(data, cmd_data=replacing(CONV, 0x11)))
    assert not np.array_equal(idle.run([CODES], seed=0), idle.run([CODES], seed=1))


def test_the_second_payload_format_and_ports_in_regions_of_their_own(data):
    archive, options = VelaArchive(data), ["--cop-format=COP2", "--separate-io-regions"]
    model, npu = MODELS["thin_convolution-int8"](), archive.stream.hardware.name
    separate = VelaArchive(compile_for(npu, model, "tflite", options).archive)
    assert separate.inputs[0].region == 3
    np.testing.assert_array_equal(separate.run([CODES]), archive.run([CODES]))
