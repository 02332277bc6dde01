"""`tosagen.compile`, and what it leaves on the disk."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import tosagen
from tests.support.judge import export
from tosagen import TosagenError

U55, INT, FP = "ethos-u55-128", "TOSA-1.0+INT", "TOSA-1.0+FP"
INI = (
    "; Gr\xfc\xdfe\n[System_Config.Board]\ncore_clock=160e6 ; MHz\naxi0_port=Sram\n"
    "axi1_port=OffChipFlash\nOffChipFlash_clock_scale=0.125\n[Memory_Mode.Mine]\n"
    "const_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"
)
BOARD = {"config": "vela.ini", "system_config": "Board", "memory_mode": "Mine"}


def classifier(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 10)).eval()
    samples = torch.randn(40, 1, 3, 6, 6).unbind()
    return export(model, [samples[0]]), samples


@pytest.fixture(scope="module")
def compiled():
    exported, samples = classifier()
    options = {"format": "c", "name": "kws", "channels_last": True, "verify_seconds": torch.inf}
    return tosagen.compile(exported, U55, calibration=samples, **options)


@pytest.fixture(scope="module")
def changed():
    exported, samples = classifier(1)
    return tosagen.compile(exported, U55, calibration=samples[:2], name="kws", verify=False)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def test_the_result_is_data(compiled):
    assert [*compiled.files] == [
        *("kws.tosa", "kws_vela.npz"),
        *("kws_npu.h", "kws_npu.c", "kws_run.h", "kws_run.c"),
    ]
    layers = {layer.module: layer for layer in compiled.layers}
    assert compiled.cycles == sum(layer.cycles for layer in layers.values())
    assert 0 < layers["0"].sram <= compiled.sram
    assert 1000 < layers["3"].weights < compiled.flash
    report = compiled.verification
    assert report.ok and report.inputs == "8 samples that calibration did not use"
    assert 25 < report.outputs[0].sqnr_db < 50 and report.outputs[0].agreement >= 0.75
    assert 25 < layers["3"].sqnr_db < 50
    assert 25 < layers["0"].sqnr_db < 50, "a layer that is fused with its ReLU has their error"


def test_a_saved_file_compiles_to_the_same_c(compiled):
    compiled.save("out")
    again = tosagen.compile("out/kws.tosa", U55, format="c")
    assert again.files["kws_npu.c"] == compiled.files["kws_npu.c"]
    assert [layer.module for layer in again.layers] == [layer.module for layer in compiled.layers]
    again.save("out")
    assert contents()["kws.tosa"] == compiled.program.flatbuffer


def test_data_that_calibration_does_not_cover_is_refused():
    exported, samples = classifier()
    louder = [x * 10 for x in samples[:4]]
    with pytest.raises(TosagenError, match="dB"):
        tosagen.compile(exported, INT, format="tosa", calibration=samples[:8], validation=louder)
    options = {"format": "tosa", "validation": louder, "min_sqnr_db": None}
    report = tosagen.compile(exported, INT, calibration=samples[:8], **options).verification
    assert report.ok and report.outputs[0].sqnr_db < 10 and "validation samples" in str(report)


def test_the_noise_of_int4_weights_is_reported():
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(8)))
    samples = torch.randn(4, 64, 32).unbind()
    options = {"format": "tosa", "calibration": samples, "weights": torch.int4}
    report = tosagen.compile(export(model, samples[:1]), f"{INT}+int4", **options).verification
    assert report.ok and report.outputs[0].sqnr_db < 20


def test_the_check_of_a_stateless_model_stops_in_time():
    exported, samples = classifier()
    report = tosagen.compile(exported, FP, format="tosa", validation=samples, verify_seconds=0)
    assert report.verification.inputs == "2 of the 40 validation samples"


def test_a_dynamic_model_is_judged_on_the_samples_that_have_the_files_shape():
    sizes = ({0: torch.export.Dim("length", max=16)},)
    exported = torch.export.export(nn.Linear(4, 4), (torch.randn(2, 4),), dynamic_shapes=sizes)
    samples = [torch.randn(length, 4) for length in (3, 16, 3, 5)]
    options = {"calibration": samples, "dynamic": True, "shapes": {"input": (3, 4)}}
    report = tosagen.compile(exported, INT, format="tosa", **options).verification
    assert report.ok and report.inputs == "2 calibration samples"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chanels_last": True}, "did you mean 'channels_last'"),
        ({"weights": torch.int4}, "weights is for quantising"),
        ({"format": "onnx"}, "format must be one of"),
        ({"name": "../x"}, "cannot be '../x'"),
        ({"format": "tosa", "optimise": "Size"}, "optimise is Vela's"),
    ],
)
def test_settings_that_cannot_apply_are_refused(options, message):
    with pytest.raises(TosagenError, match=message):
        tosagen.compile(classifier()[0], U55, **options)


def test_a_recompile_removes_the_old_c_and_nothing_else(compiled, changed):
    compiled.save("out", mlir="m.mlir", trace="t.json", test_dir="test")
    Path("out/main.c").write_text("mine")
    changed.save("out", mlir="m.mlir", trace="t.json", test_dir="test")
    assert contents() == {**changed.files, "main.c": b"mine"}


@pytest.mark.parametrize("name", ["kws_npu.c", "kws.tosa", "kws_vela.npz"])
def test_a_users_file_is_kept(compiled, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    with pytest.raises(TosagenError, match=f"{name}: it was not written for the model 'kws'"):
        compiled.save("out")
    assert contents() == {name: b"mine"}


def test_edited_c_is_neither_replaced_nor_left_stale(compiled, changed):
    compiled.save("out")
    Path("out/kws_npu.c").write_text("edited")
    with pytest.raises(TosagenError, match="has changed since"):
        changed.save("out")
    assert contents() == {**compiled.files, "kws_npu.c": b"edited"}


def test_a_model_whose_name_gives_the_same_c_prefix_is_refused(compiled, changed):
    compiled.save("out")
    with pytest.raises(TosagenError, match=r"kws_npu\.h: it was not written for the model 'KWS'"):
        tosagen.compile(changed.program, U55, format="c", name="KWS").save("out")


@pytest.mark.parametrize("option", ["mlir", "trace", "test_dir"])
def test_a_by_product_replaces_no_other_file(compiled, option):
    Path("input0.npy").write_text("mine")
    with pytest.raises(TosagenError, match=r"input0\.npy: it exists, and is not"):
        compiled.save("out", **{option: "." if option == "test_dir" else "input0.npy"})
    assert contents(".") == {"input0.npy": b"mine"}


def test_saves_into_one_folder_take_turns(compiled, changed):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: each.save("out"), [compiled, changed] * 8))
    assert contents() in (compiled.files, changed.files)
    assert len(os.listdir("out")) == len(contents()) + 1


def test_a_configuration_from_notepad(changed):
    for encoding in ("utf-16", "cp1252"):
        Path("vela.ini").write_text(f"; 25 °C\n{INI}", encoding)
        with pytest.raises(TosagenError, match=r"vela\.ini: not UTF-8"):
            tosagen.compile(changed.program, U55, **BOARD)
    Path("vela.ini").write_text(INI, "utf-8-sig", newline="\r\n")
    result = tosagen.compile(changed.program, U55, **BOARD)
    assert result.costs.seconds == pytest.approx(result.cycles / 160e6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("=Sram", "=SRAM", "axi0_port in .System_Config.Board. must be Sram or"),
        ("core_clock", "core_clok", "cannot have 'core_clok'; did you mean 'core_clock'"),
        ("160e6", "160MHz", "core_clock in .* must be a positive number"),
        ("const_mem_area=Axi1", "inherit=Memory_Mode.Mine", "inherits from itself"),
        ("[Memory_Mode.Mine]", "[MemoryMode.Mine]", "no section .Memory_Mode.Mine"),
        ("axi0_port=", "axi0_port ", "line +4"),
    ],
)
def test_a_bad_key_is_named(changed, old, new, message):
    Path("vela.ini").write_text(INI.replace(old, new))
    with pytest.raises(TosagenError, match=f"vela.ini: .*{message}"):
        tosagen.compile(changed.program, U55, **BOARD)


def test_termination_ends_the_tool_and_removes_its_folder(tmp_path):
    tool = (
        "import os, time; print(os.getpid(), file=open('../pid', 'w'), flush=True); time.sleep(60)"
    )
    script = (
        "import sys; from tosagen.tools import VELA, run_tool\n"
        f"with run_tool(VELA, [sys.executable, '-c', {tool!r}], {{'m.tosa': b'm'}}, []): pass"
    )
    parent = subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    while parent.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
        time.sleep(0.01)
    parent.terminate()
    assert parent.wait() == 128 + signal.SIGTERM
    assert os.listdir() == ["pid"] and not Path("/proc", Path("pid").read_text().strip()).exists()
