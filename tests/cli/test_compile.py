import csv
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tosagen
from tests.backend.wire import graphs
from tests.deploy import models
from tests.support.judge import run_tool
from tosagen import DType, tools
from tosagen.backend.wire.write import write
from tosagen.deploy.ethos_u.c_sources import c_name

U55, SHARED = "--spec ethos-u55-128", "--memory-mode=Shared_Sram"

# It prints what firmware would see. P() and M() add the prefix of the symbols and of the macros.
FIRMWARE = r"""
#include <stdio.h>
static void hex(const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) printf("%02x", ((const uint8_t *)data)[i]);
    printf(" ");
}
static void ports(const struct P(port) *port) {
    for (; port->name; port++) {
        for (const char *c = port->name; *c; c++) printf("%02x", (uint8_t)*c);
        printf(" %s %zu %zu %a %d ", port->type, port->offset, port->size, port->scale,
               (int)port->zero_point);
        for (int i = 0; i < port->rank; i++) printf("%d,", (int)port->shape[i]);
        printf("; ");
        hex(port->initial, port->initial ? port->size : 0);
        printf("\n");
    }
}
int main(void) {
    uint64_t addresses[M(REGION_COUNT)];
    size_t sizes[M(REGION_COUNT)];
    P(regions)(NULL, NULL, addresses, sizes);
    hex(P(command_stream), M(COMMAND_STREAM_SIZE));
    hex((const void *)(uintptr_t)addresses[0], sizes[0]);
    printf("%zu %zu\n", sizes[1], sizes[2]);
    ports(P(inputs));
    ports(P(outputs));
    return (addresses[0] | (uintptr_t)P(command_stream)) % 16;
}
"""


def firmware_view(folder):
    """Link the sources, and give the memories and then each port, as lists of words."""
    (header,) = Path(folder).glob("*_npu.h")
    prefix = header.stem
    defines = f"#define P(x) {prefix}_##x\n#define M(x) {prefix.upper()}_##x\n"
    Path("main.c").write_text(f'#include "{header.name}"\n{defines}{FIRMWARE}')
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{folder}"]
    subprocess.run(["gcc", *flags, "main.c", header.with_suffix(".c"), "-o", "main"], check=True)
    lines = subprocess.check_output(["./main"], text=True).splitlines()
    return [line.split() for line in lines]


def vela(file, *options):
    run_tool("vela", file, "--output-format=raw", "--output-dir=vela", *options)
    (summary,) = csv.DictReader(next(Path("vela").glob("*summary*")).read_text().splitlines())
    return np.load(next(Path("vela").glob("*.npz"))), summary


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_raw_output_and_figures_are_velas(run):
    np.save("images.npy", np.random.default_rng(0).normal(size=(8, 3, 6, 6)))
    options = ["--system-config=Ethos_U55_Deep_Embedded", "--memory-mode=Sram_Only"]
    line = f"compile model.pt2 {U55} --calibration images.npy -o new/out {' '.join(options)}"
    facts = json.loads(run(f"{line} --json").output)
    assert facts["files"] == ["new/out/model.tosa", "new/out/model_vela.npz"]
    arrays, summary = vela("new/out/model.tosa", "--accelerator-config=ethos-u55-128", *options)
    assert np.load("new/out/model_vela.npz")["cmd_data"] == arrays["cmd_data"]
    estimate = facts["estimate"]
    assert estimate["cycles"] == int(summary["cycles_total"]) == sum(estimate["layers"].values())
    constants = len(arrays["weight_data"].tobytes()) + len(arrays["cmd_data"].tobytes())
    assert estimate["sram_bytes"] == float(summary["sram_memory_used"]) * 1024 + constants
    assert estimate["flash_bytes"] == 0
    assert {"0", "3"} <= estimate["layers"].keys() <= {"0", "1", "2", "3"}
    assert f"cycles     {estimate['cycles']:,}" in run(line).output


def test_c_sources_hold_velas_bytes_and_the_ports(run):
    _, exported = models.prepared(models.Streaming, "ethos-u65-256")
    torch.export.save(exported, "stream.pt2")
    assert run("compile stream.pt2 --spec ethos-u65-256 --format c -o out").exit_code == 0
    memories, *rows = firmware_view("out")
    arrays, _ = vela("out/stream.tosa", "--accelerator-config=ethos-u65-256", SHARED)
    assert memories == [
        *(arrays[name].tobytes().hex() for name in ("cmd_data", "weight_data")),
        *(str(arrays[name]) for name in ("scratch_size", "scratch_fast_size")),
    ]
    program = tosagen.lower(exported, "ethos-u65-256")
    for row, port in zip(rows, program.inputs + program.outputs, strict=True):
        name, dtype, _, _, scale, zero_point, shape = row[:7]
        assert (bytes.fromhex(name).decode(), getattr(torch, dtype)) == (port.name, port.dtype)
        assert float.fromhex(scale) == np.float32(port.scale or 0)
        assert int(zero_point) == (port.zero_point or 0)
        assert shape == "".join(f"{size}," for size in port.shape) + ";"
    assert [int(row[3]) for row in rows] == [0, 0, 8, 8, 8, 8]
    assert [int(row[2]) for row in rows[2:]] == [*arrays["input_offset"], *arrays["output_offset"]]
    memory = program.inputs[3]
    first = np.frombuffer(bytes.fromhex(rows[3][7]), np.int8).astype(int)
    np.testing.assert_allclose((first - memory.zero_point) * memory.scale, 0.75, atol=memory.scale)


def test_any_names_give_valid_c(run):
    names = ['a "b" */ \\', "é1??/\n%s", "int"]
    graph, b = graphs.start("TOSA-1.0+INT")
    x, y = (graph.add_input((), DType.INT32, name) for name in names[:2])
    graph.outputs = [b.add(x, y, output=graph.add_intermediate((), DType.INT32, names[2]))]
    Path("3-é.model*.tosa").write_bytes(write(graph))
    assert run(f"compile 3-é.model*.tosa {U55} --format c -o out").exit_code == 0
    assert [bytes.fromhex(row[0]).decode() for row in firmware_view("out")[1:]] == names
    assert [c_name(name) for name in ("stdint", "模型", "_X")] == [
        "stdint",
        "u6a21_u578b",
        "x",
    ]


def test_vgf_is_the_converters(run):
    assert run("compile model.pt2 --spec TOSA-1.0+FP --format vgf -o out").exit_code == 0
    run_tool("model-converter", "-i", "out/model.tosa", "-o", "theirs.vgf")
    assert Path("out/model.vgf").read_bytes() == Path("theirs.vgf").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{U55} --memory-mode Roomy", "no section .Memory_Mode.Roomy.; there are Sram_Only"),
        (f"{U55} --config lost.ini", "cannot read lost.ini"),
        (f"{U55} --arena-cache-size {2**50}", "Vela failed: .*out of bounds"),
        ("--spec TOSA-0.80+BI --format vgf", "model converter failed: "),
    ],
)
def test_a_failing_tool_leaves_the_folder_as_it_was(run, options, message):
    Path("a.tosa").write_bytes(write(graphs.int8_layer("TOSA-1.0+INT")))
    Path("out").mkdir(), Path("out/a_vela.npz").write_bytes(b"old")
    result = run(f"compile a.tosa {options} -o out")
    assert result.exit_code == 1 and "Traceback" not in result.output
    assert re.search(message, result.output)
    assert contents("out") == {"a_vela.npz": b"old"}


@pytest.mark.parametrize(
    ("form", "package"),
    [("c", "ethos-u-vela"), ("vgf", "ai-ml-sdk-model-converter"), ("pte", "executorch")],
)
def test_a_missing_tool_gets_its_install_command(run, monkeypatch, form, package):
    monkeypatch.setattr(tools, "find_spec", lambda name: None)
    result = run(f"compile model.pt2 {U55} --format {form} -o out")
    assert result.exit_code == 1 and f"pip install '{package}" in result.output
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.pt2 --spec TOSA-1.0+INT", "--format raw is for an Ethos-U NPU"),
        ("model.pt2", "--spec must be given"),
        ("model.pt2 --spec TOSA-1.0+FP --format vgf --report a.html", "--report shows"),
        (f"a.tosa {U55} --per-tensor", "--per-tensor is for an exported program"),
        (f"model.pt2 {U55} --per-tensor", "--per-tensor is for quantising"),
        ("model.pt2 --spec TOSA-1.0+FP --format vgf --optimise Size", "--optimise is Vela's"),
        (f"a.tosa {U55} --tolerance 0", "--tolerance is for an exported program"),
        (f"model.pt2 {U55} --format pte --channels-last", "--channels-last is not for"),
    ],
)
def test_options_that_would_do_nothing_are_refused(run, line, message):
    result = run(f"compile {line} -o out")
    assert result.exit_code == 2 and message in result.output


def test_a_tosa_file_can_be_compiled_without_its_check(run):
    np.save("data.npy", np.random.default_rng(0).normal(size=(2, 3, 6, 6)))
    assert not run(f"lower model.pt2 {U55} --calibration data.npy -o a.tosa").exit_code
    result = run(f"compile a.tosa {U55} --no-verify -o out --json")
    assert result.exit_code == 0 and "stream_check" not in json.loads(result.stdout)


def test_layers_are_named_when_the_file_starts_with_a_shape(run):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 7, 7), torch.nn.Flatten(2))
    torch.export.save(torch.export.export(model, (torch.randn(1, 3, 28, 28),)), "model.pt2")
    np.save("data.npy", np.random.default_rng(0).normal(size=(2, 3, 28, 28)))
    result = run("compile model.pt2 --spec ethos-u85-256 --calibration data.npy -o out --json")
    assert json.loads(result.stdout)["estimate"]["layers"]["0"] > 0
