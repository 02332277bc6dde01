"""NAME_run.c, linked with a stand-in driver that hands the command stream to the interpreter."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tosagen
from tests.support.judge import export
from tosagen.deploy.ethos_u.self_test import self_test_call
from tosagen.deploy.ethos_u.stream.interpreter import CommandStream
from tosagen.deploy.ethos_u.stream_check import random_call

pytestmark = pytest.mark.vela

DRIVER = Path(__file__).with_name("driver")
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", f"-I{DRIVER}"]
MODES = {"stream": "Sram_Only", "cell": "Dedicated_Sram", "greater": None}
NPU = ctypes.CFUNCTYPE(
    *(ctypes.c_int, ctypes.c_void_p, ctypes.c_int),
    *(ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_size_t), ctypes.c_int),
)


class Driver(ctypes.Structure):
    _fields_ = (("npu", NPU), ("reservations", ctypes.c_int))


def memory(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def working(stream, regions):
    CommandStream(stream).execute(regions)
    return 0


class Image:
    """All the models in one library, whose variables are fresh."""

    def __init__(self, library):
        self.library = ctypes.CDLL(library)
        self.driver = Driver.in_dll(self.library, "stand_in")
        self.plug_in(working)

    def plug_in(self, npu):
        def job(stream, size, addresses, sizes, count):
            self.addresses = [stream, *addresses[:count]]
            regions = {n: memory(addresses[n], sizes[n]) for n in range(count)}
            return npu(ctypes.string_at(stream, size), regions | {0: regions[0].tobytes()})

        self.driver.npu = self._job = NPU(job) if npu else NPU()

    def call(self, name, *arguments):
        function = getattr(self.library, name)
        function.restype = ctypes.c_void_p if arguments else ctypes.c_int
        return function(*arguments)

    def port(self, name, index, port):
        dtype = torch.empty(0, dtype=port.dtype).numpy().dtype
        return memory(self.call(name, index), np.prod(port.shape) * dtype.itemsize).view(dtype)

    def write(self, name, index, port, values):
        self.port(name, index, port)[:] = port.qparams.encode(values).flatten().numpy()


@pytest.fixture(scope="module")
def compiled(programs):
    return {
        name: tosagen.compile(program, program.spec, format="c", name=name, memory_mode=MODES[name])
        for name, program in programs.items()
    }


@pytest.fixture(scope="module")
def folder(compiled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    for each in compiled.values():
        each.save(folder)
    sources = [*folder.glob("*.c"), DRIVER / "ethosu_driver.c"]
    subprocess.run(
        ["gcc", *STRICT, "-shared", "-fPIC", *sources, "-o", folder / "image"], check=True
    )
    return folder


@pytest.fixture
def image(folder, tmp_path):
    image = Image(shutil.copy(folder / "image", tmp_path))
    yield image
    assert image.driver.reservations == 0


def stream_once(image, program, x):
    for index in range(3):  # The two inputs that the NPU does not read can be written too.
        image.port("stream_input", index, program.inputs[index])[:] = 99
    image.write("stream_input", 2, program.inputs[2], x)
    result = image.call("stream_run")
    codes = torch.tensor(image.port("stream_output", 0, program.outputs[0]))
    return result or program.outputs[0].qparams.decode(codes)


def test_state_is_carried_and_reset(image, programs):
    program = programs["stream"].fresh()
    for step, x in enumerate(torch.randn(7, 1, 8)):
        if step == 2:  # Neither a self-test nor a failed run changes the state.
            assert image.call("stream_self_test") == 0
            image.plug_in(lambda stream, regions: working(stream, regions) - 1)
            assert stream_once(image, program, -x) == -1
            image.plug_in(working)
        if step == 4:
            image.call("stream_reset"), program.reset()
        (expected,) = program.run(torch.zeros(3), x, x)
        assert torch.equal(stream_once(image, program, x), expected[0])


def test_feedback_starts_at_the_zero_point_and_returns(image, programs):
    program = programs["cell"]
    assert program.inputs[0].zero_point == -128 and program.inputs[2].dtype == torch.int16
    for step, x in enumerate(torch.randn(6, 1, 6)):
        if step % 4 == 0:
            short, long = torch.zeros(1, 6), torch.zeros(1, 5)
        if step == 4:
            image.call("cell_reset")
        image.write("cell_input", 1, program.inputs[1], x)
        assert image.call("stream_self_test") == image.call("cell_run") == 0
        _, long, short = results = program.run(short, x, long)
        for index, (port, expected) in enumerate(zip(program.outputs, results, strict=True)):
            codes = torch.tensor(image.port("cell_output", index, port))
            assert torch.equal(port.qparams.decode(codes), expected[0])


@pytest.mark.parametrize("name", MODES)
def test_the_self_test_needs_a_working_npu(image, name):
    assert image.call(f"{name}_self_test") == 0
    assert not any(address % 32 for address in image.addresses)
    for npu, result in [(None, -1), (lambda *_: -2, -1), (lambda *_: 0, 1), (working, 0)]:
        image.plug_in(npu)
        assert image.call(f"{name}_self_test") == result


def test_the_self_test_names_an_output_with_one_wrong_bit(image, compiled):
    last = compiled["cell"].npu.outputs[2]

    def faulty(stream, regions):
        CommandStream(stream).execute(regions)
        regions[last.region][last.offset + last.size - 1] ^= 1
        return 0

    image.plug_in(faulty)
    assert image.call("cell_self_test") == 3


def test_the_self_test_avoids_an_input_that_saturates_the_outputs():
    layer = torch.nn.Linear(64, 4, bias=False)
    layer.weight.data = torch.randn(4, 64).sign()
    samples = torch.eye(64).split(1)  # Noise in every place is far louder than these.
    quantized = tosagen.quantize(
        export(layer, samples[:1]), samples, "ethos-u55-128", min_sqnr_db=None
    )
    program = tosagen.lower(quantized, "ethos-u55-128")
    loud, chosen = random_call(program.flatbuffer), self_test_call(program)
    assert {*loud.outputs[0].flat} <= {-128, 127} and not {*chosen.outputs[0].flat} & {-128, 127}


def test_a_port_that_does_not_exist_is_null(image):
    for kind in ("input", "output"):
        assert [image.call(f"cell_{kind}", index) for index in (-1, 3)] == [None, None]


@pytest.mark.parametrize(
    ("name", "memories", "ports"),
    [
        ("stream", ["SRAM", "SRAM"], [0, 0, 0, 0]),
        ("greater", ["DRAM", "SRAM"], [1, 1, 0, 0]),
        ("cell", ["DRAM", "DRAM", "SRAM"], [1, 1, 1, 0]),
    ],
)
def test_the_header_names_the_memories_and_the_drivers_ports(compiled, name, memories, ports):
    header = compiled[name].files[f"{name}_run.h"].decode()
    assert re.findall(r"(\w+) +[\d,]+ bytes  \w+_SECTION", header) == memories
    assert [int(value) // 2 for value in re.findall(r"-DNPU_\w+=(\d)", header)] == ports


def for_cortex_m55(folder, name, *defines):
    """Give the size and the alignment of each section that holds data."""
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("install gcc-arm-none-eabi and libnewlib-dev, as .ci/run does")
    flags = [*STRICT, "-mcpu=cortex-m55", "-mthumb", "-r", "-nostdlib", *defines]
    sources = [f"{name}_npu.c", f"{name}_run.c"]
    subprocess.run(["arm-none-eabi-gcc", *flags, *sources, "-o", "arm.o"], cwd=folder, check=True)
    table = subprocess.check_output(["arm-none-eabi-objdump", "-h", folder / "arm.o"], text=True)
    rows = re.findall(r"^ +\d+ (\S+) +(\w+) .* 2\*\*(\d+)$", table, re.M)
    return {section: (int(size, 16), 2 ** int(power)) for section, size, power in rows}


def test_buffers_fill_whole_cache_lines_of_their_sections(folder, compiled):
    parts = ("SCRATCH", "FAST_SCRATCH", "WEIGHTS")
    found = for_cortex_m55(folder, "cell", *(f'-DCELL_{p}_SECTION=".{p}"' for p in parts))
    assert found[".SCRATCH"][0] > compiled["cell"].npu.scratch_size and found[".SCRATCH"][1] == 32
    assert found[".FAST_SCRATCH"] == (compiled["cell"].sram, 32)
    assert found[".SCRATCH"][0] % 32 == found[".FAST_SCRATCH"][0] % 32 == 0
    assert found[".WEIGHTS"][0] <= compiled["cell"].flash and found[".WEIGHTS"][1] == 32


@pytest.mark.parametrize("name", MODES)
def test_the_figures_cover_all_that_is_linked(folder, compiled, name):
    found = for_cortex_m55(folder, name, "-O0", f'-D{name.upper()}_WEIGHTS_SECTION=".weights"')
    memory, weights = compiled[name].costs.memory, found[".weights"][0]
    in_ram, in_flash = found[".bss"][0] + found[".data"][0], found[".text"][0] + found[".rodata"][0]
    assert in_ram + weights * (MODES[name] == "Sram_Only") <= memory["sram"] + memory["dram"]
    assert (
        in_flash + weights * (MODES[name] != "Sram_Only")
        <= memory["flash"]
        < in_flash + weights + 1024
    )


@pytest.mark.parametrize("name", MODES)
def test_a_macro_leaves_out_the_self_test(folder, name):
    whole = for_cortex_m55(folder, name)
    assert f"{name}_self_test".encode() in (folder / "arm.o").read_bytes()
    bare = for_cortex_m55(folder, name, f"-D{name.upper()}_NO_SELF_TEST")
    assert f"{name}_self_test".encode() not in (folder / "arm.o").read_bytes()
    assert bare[".rodata"] < whole[".rodata"]
