"""Boards, memory modes and budgets."""

import json
import re
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import tosagen
from tests.support.judge import export
from tests.support.vela import compile_for
from tosagen import TosagenError
from tosagen.cli import main
from tosagen.deploy.ethos_u.boards import built_in_boards
from tosagen.deploy.ethos_u.budget import parse_size
from tosagen.deploy.ethos_u.device import Device

pytestmark = pytest.mark.vela

U55 = "ethos-u55-128"
SYSTEM = {"core_clock": 160e6, "axi0_port": "Sram", "axi1_port": "OffChipFlash"}
MINE = {"format": 1, "npu": U55, "sram": "64K", "flash": 65536, "system_config": SYSTEM}


@pytest.fixture(scope="module")
def program():
    """Its middle is much larger than its ends, so that Vela has something to trade."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(4, 48, 3, padding=1), nn.Conv2d(48, 48, 3, padding=1, groups=48)),
        *(nn.Conv2d(48, 8, 3, stride=2, padding=1), nn.AdaptiveAvgPool2d(1)),
    )
    samples = torch.randn(2, 1, 4, 41, 41).unbind()
    quantized = tosagen.quantize(export(model, samples[:1]), samples, U55, min_sqnr_db=None)
    return tosagen.lower(quantized, U55, channels_last=True)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def refusal(program, **options):
    with pytest.raises(TosagenError) as caught:
        tosagen.compile(program, U55, verify=False, **options)
    return str(caught.value), int(
        re.search(r"least ([\d,]+)", str(caught.value))[1].replace(",", "")
    )


@pytest.mark.parametrize("npu", ["ethos-u65-256", "ethos-u85-256"])
def test_the_default_mode_needs_no_fast_scratch(program, npu):
    compiled = tosagen.compile(program, npu, verify=False)
    assert compiled.npu.fast_scratch_size == 0 and compiled.sram == compiled.npu.scratch_size
    assert compiled.flash == len(compiled.npu.weights) + len(compiled.npu.command_stream)


def test_a_budget_is_met_in_no_more_cycles_than_velas_own_settings_take(program):
    compiled = tosagen.compile(program, U55, sram="64K")
    assert compiled.npu.scratch_size == compiled.sram <= 65536
    assert compiled.stream_check
    options = ["--memory-mode=Shared_Sram", "--optimise=Size", "--arena-cache-size=65536"]
    free, *others = (compile_for(U55, program.flatbuffer, options=[options[0], o]) for o in options)
    assert float(free.summary["sram_memory_used"]) > 64
    fitting = [each.cycles for each in others if float(each.summary["sram_memory_used"]) <= 64]
    assert compiled.cycles <= min(fitting)


def test_too_little_sram_is_refused_with_a_figure_that_works(program):
    message, least = refusal(program, sram=4096, format="c")
    assert "bytes of SRAM" in message and "flash" not in message
    assert re.search(r"set the peak.*\n +[\d,]+  [012]\n", message)
    assert "a smaller input (it takes 6,724 bytes)" in message
    assert tosagen.compile(program, U55, sram=least, format="c").sram <= least


def test_too_little_flash_is_refused_with_a_figure_that_works(program):
    message, least = refusal(program, flash="4K")
    assert "bytes of flash" in message and "SRAM" not in message and "int4" in message
    assert re.search(r"size of the weights.*\n +[\d,]+  2\n", message)
    assert tosagen.compile(program, U55, flash=least, verify=False).flash == least


def test_the_weights_count_as_sram_where_the_mode_keeps_them_there(programs):
    options = {"memory_mode": "Sram_Only", "flash": 0}
    compiled = tosagen.compile(programs["stream"], U55, verify=False, **options)
    npu = compiled.npu
    assert compiled.sram == npu.scratch_size + len(npu.weights) + len(npu.command_stream)
    assert "Shared_Sram" in refusal(programs["stream"], sram=npu.scratch_size, **options)[0]


def test_separate_regions_give_a_cop2_stream_that_is_checked(programs):
    compiled = tosagen.compile(programs["cell"], "ethos-u85-256", separate_io_regions=True)
    npu = compiled.npu
    assert npu.command_stream.startswith(b"COP2") and compiled.stream_check
    assert [slot.region for slot in npu.inputs + npu.outputs] == [3, 3, 3, 4, 4, 4]
    assert compiled.sram >= npu.scratch_size + sum(slot.size for slot in npu.inputs + npu.outputs)


def test_every_board_is_listed_has_sources_and_suits_vela():
    listed = {each["name"]: each for each in json.loads(run("boards --json").output)["boards"]}
    assert listed["corstone-300"]["sram"] == 2**21 and listed["corstone-300"]["npu"] == U55
    for name, board in built_in_boards().items():
        assert board.sources and board.sources[-1] in run(f"boards {name}").output
        assert f"\n{name} " in run("boards").output
        Device.of(None, name).vela.configuration()


def test_a_board_of_ones_own_gives_c_within_its_budgets(program):
    Path("mine.json").write_text(json.dumps(MINE), "utf-8-sig")
    program.save("m.tosa")
    facts = json.loads(run("compile m.tosa --board mine.json -o out --json").output)
    estimate = facts["estimate"]
    assert "out/m_run.c" in facts["files"] and estimate["sram_bytes"] <= 65536
    assert estimate["seconds"] == pytest.approx(estimate["cycles"] / 160e6)
    text = run("compile m.tosa --board corstone-300 --format tflite --report r.html -o out").output
    assert re.search(r"SRAM +([\d,]+) bytes of 2,097,152.*arena of \1 bytes", text, re.S)
    assert Path("r.html").exists() and not Path("out/m_run.c").exists()
    refused = run("compile m.tosa --board mine.json --sram 1M --flash 1K -o none")
    assert refused.exit_code == 1 and "bytes of flash" in refused.output
    assert not Path("none").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "format 2 is newer"),
        ({"npu": "u55"}, "npu must be one of ethos-u55-32"),
        ({"sram": "lots"}, "sram must be a number of bytes"),
        ({"flash": None}, "flash must be a whole number or a string"),
        ({"memorymode": "Sram_Only"}, "did you mean 'memory_mode'"),
        ({"system_config": SYSTEM | {"axi1_port": "Flash\n[x]"}}, "axi1_port in .* must be Sram"),
        ({"system_config": {"core_clock": 1e8}}, "lacks 'axi0_port'"),
    ],
)
def test_a_fault_in_a_boards_file_is_named(changes, message):
    Path("mine.json").write_text(json.dumps(MINE | changes))
    result = run("boards mine.json")
    assert result.exit_code == 1 and re.search(f"mine.json.*{message}", result.output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "spec must be given"),
        ({"board": "corstone300"}, "did you mean 'corstone-300'"),
        ({"board": "corstone-320", "spec": U55}, "has an ethos-u85-256, not ethos-u55-128"),
        ({"board": "corstone-300", "separate_io_regions": True}, "for Linux's driver"),
        ({"spec": "TOSA-1.0+INT", "format": "vgf", "sram": 1}, "sram is .* do not use"),
        *(({"spec": U55, "sram": bad}, "number of bytes") for bad in (-1, True, 0.5, "1e3", "")),
    ],
)
def test_settings_that_do_not_go_together_are_refused(program, options, message):
    with pytest.raises(TosagenError, match=message):
        tosagen.compile(program, **options)


def test_sizes_are_read_as_linkers_read_them():
    texts = ["512K", "512 kB", "0.5MiB", "524288", 2**19, 0.5 * 2**20]
    assert {parse_size(text, "sram") for text in texts} == {524288}
