"""Each defect that an NPU's file names is real, is avoided, and is in the manual."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tosagen
from tests.deploy.ethos_u import defects
from tests.deploy.ethos_u.defects import (
    I8,
    I16,
    I32,
    convolved,
    example,
    ones,
    reproduction,
    scaled,
    size_for,
)
from tests.support.judge import validate
from tests.support.vela import SYSTEMS, U55, U85, stream_fault
from tosagen.backend.reference.model import ReferenceModel
from tosagen.cli.check import check
from tosagen.generated.enums import DType
from tosagen.tosa.targets.defects import DEFECTS
from tosagen.tosa.targets.specification import as_specification

pytestmark = pytest.mark.vela

VELA = version("ethos-u-vela")
NAMED = [(name, npu) for npu in SYSTEMS for name in as_specification(npu).npu.defects]


@pytest.mark.parametrize(("name", "npu"), NAMED)
def test_vela_still_has_the_defect(name, npu):
    file, call = reproduction(name)
    fault = stream_fault(size_for(name, npu), file, [call])
    listed = as_specification(npu).npu.defects[name]
    assert fault, f"Vela {VELA} has mended it; drop it once no supported version has it"
    assert VELA in listed, f"Vela {VELA} has it too; add that version to the NPU's file"


@pytest.mark.parametrize(("name", "npu"), [case for case in NAMED if case[1] in (U55, U85)])
def test_it_is_reported_and_avoided(name, npu, tmp_path):
    def report(content):
        (path := tmp_path / "model.tosa").write_bytes(content)
        return CliRunner().invoke(check, [str(path), "--spec", npu])

    file, call = reproduction(name)
    assert report(file).exit_code == 1 and f"(the defect {name})" in report(file).output
    converted = tosagen.convert(file, npu).flatbuffer
    assert report(converted).exit_code == 0
    assert stream_fault(size_for(name, npu), converted, [call]) is None
    np.testing.assert_equal(ReferenceModel(converted).run(call.inputs), call.outputs)


KINDS = {
    "factors that are no powers of two": (
        lambda b, x: scaled(b, b.sub(scaled(b, x, I32, 0), b.rescale(x, I32, 2)), I8, 2),
        [(I8, 16)],
    ),
    "factors of int16": (
        lambda b, x, y: b.rescale(b.sub(b.rescale(x, I32, 6), b.rescale(y, I32, 7)), I16, -8),
        [(I16, 16), (I16, 1)],
    ),
    "a rescale before a join": (lambda b, x: b.join([scaled(b, x, I32, 1)] * 2, 0), [(I16, 9)]),
    "a rescale before a pad": (lambda b, x: b.pad(scaled(b, x, I8, 14), 0, 2, 0), [(I32, 9)]),
    "a rescale after a pad": (lambda b, x: scaled(b, b.pad(x, 0, 2, 0), I32, 1), [(I8, 9)]),
    "a rescale before slices": (
        lambda b, x: b.sub(*b.split(scaled(b, x, I32, 1), 0, 2)),
        [(I32, 4, 3)],
    ),
    "a rescale between joins": (
        lambda b, x, y: b.join([y, scaled(b, b.join([x, x], 1), I8, 14)], 1),
        [(I32, 3, 2), (I8, 3, 2)],
    ),
    "a join of int16 in rank 5": (
        lambda b, x: b.concat([x, x, b.slice(x, 4, 0, 1)], 4),
        [(I16, 2, 2, 3, 2, 2)],
    ),
    "a rescale of a cast": (lambda b, x: scaled(b, b.raw.cast(x, output=I8), I16, 0), [(I16, 9)]),
    "a rescale of joined pools": (
        lambda b, x: scaled(b, b.join([b.raw.reduce_max(x, axis=1), b.raw.negate(x)], 1), I16, 0),
        [(I8, 1, 3, 7)],
    ),
    "an int16 convolution of int8": (
        lambda b, x: b.rescale(convolved(b, b.rescale(x, I16), sums=DType.INT48), I16, -1),
        [(I8, 1, 2, 4, 4)],
    ),
    "deep copies": (
        lambda b, x: [b.join([x, x], 0), b.pad(x, 0, 1, 0), b.tile(x, (2, 1)), b.reshape(x, 2, -1)],
        [(I32, 1, 32800)],
    ),
    "a deep rescale of a slice": (
        lambda b, x: scaled(b, b.slice(x, 1, 1, 32800), I16, 8),
        [(I32, 1, 32801)],
    ),
    "a cast of a rescale": (
        lambda b, x: b.raw.cast(b.rescale(x, I32, input_zp=-128), output=I8),
        [(I8, 16)],
    ),
    "a zero point after a rescale": (
        lambda b, x: b.rescale(scaled(b, x, I8, 7), I8, output_zp=-12),
        [(I16, 16)],
    ),
    "a narrowing rescale of a cast": (lambda b, x: b.rescale(b.widen(x), I8), [(I16, 16)]),
    "a transpose of constants' product": (
        lambda b, x: b.add(x, b.transpose(b.mul(ones(b, I32, 1, 3, 2, 4), 7), 0, 3, 2, 1)),
        [(I32, 1, 4, 2, 3)],
    ),
    "a transpose of a transposed output": (
        lambda b, x: [y := b.transpose(x, 2, 0, 1), b.transpose(y, 1, 0, 2)],
        [(I16, 5, 5, 16)],
    ),
    "a join of minima": (
        lambda b, x, y: b.join([y, b.raw.reduce_min(x, axis=2)], 0),
        [(I16, 4, 8, 8), (I16, 4, 8, 1)],
    ),
    "transposes that cancel": (
        lambda b, x: [b.transpose(b.transpose(x, 1, 0), 1, 0), b.transpose(x, 1, 0)],
        [(I8, 2, 3)],
    ),
}


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize("kind", KINDS)
def test_other_graphs_of_these_kinds_are_exact(kind, npu):
    file, call = example(*KINDS[kind])
    assert stream_fault(npu, tosagen.convert(file, npu).flatbuffer, [call]) is None


EDGES = [sign * (2**31 - gap) for sign in (1, -1) for gap in (1, 2**15, 2**15 + 1, 2**16, 2**30)]


@pytest.mark.parametrize("shift", [32, 33, 47, 62])
@pytest.mark.parametrize("factor", [None, 2**30, 2**30 + 1, -(2**30) - 1])
def test_a_long_shift_is_exact_at_the_ends_of_int32(shift, factor):
    values = np.int32(
        [*EDGES, -(2**31), 0, 1, *np.random.default_rng(0).integers(-(2**31), 2**31, 40)]
    )
    inputs = [np.repeat(values, values.size), np.tile(values, values.size)]
    file, _ = example(
        lambda b, x, y: [b.raw.mul(x, b.widen(factor or y, 1), shift=shift), b.maximum(y, 0)],
        [(I32, values.size**2)] * 2,
    )
    expected, converted = ReferenceModel(file).run(inputs), tosagen.convert(file, U55).flatbuffer
    np.testing.assert_equal(ReferenceModel(converted).run(inputs), expected)
    assert stream_fault(U55, converted, [(inputs, expected)]) is None


def test_a_copy_is_valid_in_every_type():
    file, _ = example(
        lambda b, *given: [b.raw.reduce_max(b.slice(x, 0, 1, 2), axis=0) for x in given],
        [(dtype, 4) for dtype in (I8, I16, I32)],
    )
    program = tosagen.convert(file, U85)
    assert program.operator_counts["PAD"] == 3
    validate(program.flatbuffer, U85)


def test_a_file_of_format_1_has_the_defects_of_the_npu_that_it_names(tmp_path):
    def defects_of(**fields):
        document = {"format": 1, "tosa": "TOSA-1.0+INT", "operators": {}, **fields}
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.json").write_text(
            json.dumps(document)
        )
        return as_specification(str(path)).npu.defects

    assert defects_of(names=[U55]) == as_specification(U55).npu.defects
    assert defects_of(names=["acme"]) == defects_of(names=[U55], format=2, defects={}) == {}


def test_each_has_a_reproduction_and_a_section_of_the_manual():
    manual = (Path(__file__).parents[3] / "docs/vela-defects.md").read_text()
    assert {name for name, _ in NAMED} == set(DEFECTS) == set(defects.GRAPHS)
    assert set(re.findall(r"^### `(\w+)`", manual, re.M)) == set(DEFECTS)
