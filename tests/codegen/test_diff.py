"""`tosagen diff`."""

import json

import pytest

from tests.codegen.samples import TINY, TINY_TEXT, edited, operator_text, tosagen

BREAKING, COMPATIBLE = "breaking", "compatible"
I8_ROW = '<typesupport in_t="i8_t" out_t="i32_t"><op_profile name="PRO-INT"/></typesupport>'
PAD = '<argument category="attribute" name="pad"'
FLAG = '<argument category="attribute" name="flag" type="bool_t" shape="-"'
IGNORE = '<enumval value="2" name="IGNORE"/>'

# An edit; the one change that it makes; and the one change that undoing it makes.
EDITS = [
    (
        (operator_text("ABS"), ""),
        ("operator-removed:ABS", BREAKING),
        ("operator-added:ABS", COMPATIBLE),
    ),
    (
        (I8_ROW, ""),
        ("type-row-removed:MUL:in_t=i8_t,out_t=i32_t", BREAKING),
        ("type-row-added:MUL:in_t=i8_t,out_t=i32_t", COMPATIBLE),
    ),
    (
        (I8_ROW, I8_ROW.replace("PRO-INT", "EXT-INT16")),
        ("type-row-needs-changed:MUL:in_t=i8_t,out_t=i32_t", BREAKING),
        ("type-row-needs-changed:MUL:in_t=i8_t,out_t=i32_t", COMPATIBLE),
    ),
    (
        (PAD, f"{FLAG}/>{PAD}"),
        ("argument-added:MAX_POOL2D:flag", BREAKING),
        ("argument-removed:MAX_POOL2D:flag", BREAKING),
    ),
    (
        (PAD, f'{FLAG} optional="true"/>{PAD}'),
        ("argument-added:MAX_POOL2D:flag", COMPATIBLE),
        ("argument-removed:MAX_POOL2D:flag", BREAKING),
    ),
    (
        (PAD, f'{PAD} optional="true"'),
        ("argument-now-optional:MAX_POOL2D:pad", COMPATIBLE),
        ("argument-now-required:MAX_POOL2D:pad", BREAKING),
    ),
    (
        ('name="input2"', 'name="factor"'),
        ("argument-renamed:MUL:input2", BREAKING),
        ("argument-renamed:MUL:factor", BREAKING),
    ),
    (
        (PAD, PAD.replace("attribute", "input")),
        ("argument-moved:MAX_POOL2D:pad", BREAKING),
        ("argument-moved:MAX_POOL2D:pad", BREAKING),
    ),
    (
        ('type="i8_t"', 'type="i32_t"'),
        ("argument-type-changed:MUL:shift", BREAKING),
        ("argument-type-changed:MUL:shift", BREAKING),
    ),
    (
        ("[kernel_y, kernel_x]", "[kernel_x, kernel_y]"),
        ("argument-items-changed:MAX_POOL2D:kernel", BREAKING),
        ("argument-items-changed:MAX_POOL2D:kernel", BREAKING),
    ),
    (
        ('<ctc_remove><op_profile name="EXT-DYNAMIC"/></ctc_remove>', ""),
        ("constant-rule-changed:MUL:shift", BREAKING),
        ("constant-rule-changed:MUL:shift", COMPATIBLE),
    ),
    (
        ("[N,OH,OW,C]", "[N,C,OH,OW]"),
        ("shape-changed:MAX_POOL2D:output", BREAKING),
        ("shape-changed:MAX_POOL2D:output", BREAKING),
    ),
    (
        ("[N,OH,OW,C]", "[N,H,W,C]"),
        ("shape-changed:MAX_POOL2D:output", COMPATIBLE),
        ("shape-changed:MAX_POOL2D:output", COMPATIBLE),
    ),
    (
        ('max="MAX_RANK"', 'max="MAX_RANK - 1"'),
        ("rank-narrowed:MUL:input1", BREAKING),
        ("rank-widened:MUL:input1", COMPATIBLE),
    ),
    (
        ('<levellimit value="kernel_x" limit="MAX_KERNEL"/>', ""),
        ("limit-removed:MAX_POOL2D:kernel_x<=MAX_KERNEL", COMPATIBLE),
        ("limit-added:MAX_POOL2D:kernel_x<=MAX_KERNEL", BREAKING),
    ),
    (
        ('max_kernel="8192"', 'max_kernel="4096"'),
        ("level-limit-lowered:8K:MAX_KERNEL", BREAKING),
        ("level-limit-raised:8K:MAX_KERNEL", COMPATIBLE),
    ),
    (
        (IGNORE, ""),
        ("enum-value-removed:nan_propagation_mode_t:IGNORE", BREAKING),
        ("enum-value-added:nan_propagation_mode_t:IGNORE", COMPATIBLE),
    ),
    (
        (IGNORE, IGNORE.replace("2", "3")),
        ("enum-value-renumbered:nan_propagation_mode_t:IGNORE", BREAKING),
        ("enum-value-renumbered:nan_propagation_mode_t:IGNORE", BREAKING),
    ),
    (
        (IGNORE, IGNORE.replace("/>", ' extension="EXT-BF16"/>')),
        ("enum-value-needs-changed:nan_propagation_mode_t:IGNORE", BREAKING),
        ("enum-value-needs-changed:nan_propagation_mode_t:IGNORE", COMPATIBLE),
    ),
    (
        ("</profile_extensions>", '<profile_extension name="EXT-NEW"/></profile_extensions>'),
        ("extension-added:EXT-NEW", COMPATIBLE),
        ("extension-removed:EXT-NEW", BREAKING),
    ),
    (
        ("<profile_supported>PRO-FP</profile_supported>", ""),
        ("extension-profiles-changed:EXT-BF16", COMPATIBLE),
        ("extension-profiles-changed:EXT-BF16", BREAKING),
    ),
]


def changes(old, new):
    result = tosagen("diff", old, new, "--format", "json")
    assert result.exit_code == 0, result.output
    listed = json.loads(result.stdout)["changes"]
    by_id = {change["id"]: change for change in listed}
    assert len(by_id) == len(listed)
    return by_id


def severities(old, new):
    return [(name, change["severity"]) for name, change in changes(old, new).items()]


@pytest.mark.parametrize(("edit", "forward", "back"), EDITS, ids=[each[1][0] for each in EDITS])
def test_one_edit_is_one_change(edit, forward, back, write):
    path = write(edited(edit))
    assert severities(TINY, path) == [forward]
    assert severities(path, TINY) == [back]


def test_a_patch_release_and_new_words_are_no_change(write):
    path = write(edited(('patch="2"', 'patch="3"'), ("The product", "A result")))
    assert changes(TINY, path) == {}
    heading, note = tosagen("diff", TINY, path).stdout.splitlines()
    assert heading == "TOSA 1.0.2 to 1.0.3: no changes in meaning"
    assert note.startswith("Checks were not compared")


def test_renaming_a_type_variable_changes_no_row(write):
    path = write(TINY_TEXT.replace("in_out_t", "value_t"))
    assert severities(TINY, path) == [("type-variables-changed:MAX_POOL2D", COMPATIBLE)]


def test_the_two_spellings_of_a_lists_length_are_one_limit(write):
    old = write(edited(("rank(shape)", "tensor_list_shape(input1)")), "old.xml")
    new = write(edited(("rank(shape)", "length(tensor_list_shape(input1))")), "new.xml")
    assert changes(old, new) == {}


def test_renaming_a_profile_changes_no_row(write):
    path = write(TINY_TEXT.replace("PRO-INT", "BI"))
    assert severities(path, TINY) == [("profile-renamed:BI", BREAKING)]


def test_changes_name_the_bindings_that_they_affect(write):
    found = changes(TINY, write(edited((I8_ROW, ""), ('max_rank="6"', 'max_rank="5"'))))
    row, level = (
        found["type-row-removed:MUL:in_t=i8_t,out_t=i32_t"],
        found["level-limit-lowered:8K:MAX_RANK"],
    )
    assert "aten.mul.Tensor" in row["bindings"]
    assert "aten.abs.default" not in row["bindings"]
    assert level["operators"] == ["ABS", "MUL"]
    assert {"aten.abs.default", "aten.mul.Tensor"} <= set(level["bindings"])


@pytest.mark.parametrize("style", ["text", "markdown", "json"])
def test_every_format_has_the_id_the_severity_and_the_binding(style, write):
    result = tosagen("diff", TINY, write(edited((I8_ROW, ""))), "--format", style)
    assert result.exit_code == 0
    for expected in ("type-row-removed:MUL:in_t=i8_t,out_t=i32_t", "breaking", "aten.mul.Tensor"):
        assert expected in result.stdout


def test_only_a_breaking_change_fails_and_only_on_request(write):
    path = write(edited((I8_ROW, "")))
    assert tosagen("diff", TINY, path, "--fail-on", "breaking").exit_code == 1
    assert tosagen("diff", path, TINY, "--fail-on", "breaking").exit_code == 0


def test_from_0_80_to_1_0():
    found = changes("0.80", "1.0")
    assert {
        "profile-renamed:BI",
        "profile-removed:MT",
        "extension-added:EXT-INT16",
        "operator-removed:FULLY_CONNECTED",
        "operator-added:SIN",
        "argument-moved:MUL:shift",
        "argument-moved:CONV2D:input_zp",
        "argument-renamed:RESCALE:double_round",
        "argument-renamed:AVG_POOL2D:acc_size",
        "argument-added:CONV2D:acc_type",
        "argument-removed:TRANSPOSE_CONV2D:out_shape",
        "enum-value-renumbered:resize_mode_t:BILINEAR",
    } <= found.keys()
    assert "aten.mul.Tensor" in found["argument-moved:MUL:shift"]["bindings"]


def test_long_runs_of_new_rows_are_counted_for_a_person():
    added = [name for name in changes("1.0", "1.1") if name.startswith("type-row-added:CONV2D:")]
    text = tosagen("diff", "1.0", "1.1").stdout
    shown = sum(f"[{name}]" in text for name in added)
    assert f"and {len(added) - shown} more type-row-added" in text


def test_an_unknown_version_lists_the_stored_ones():
    result = tosagen("diff", "0.7", "1.0.99")
    assert result.exit_code == 1
    assert "0.7: neither a file nor a stored version (0.80, 1.0" in result.stderr
    assert "1.0.99: the stored release is 1.0." in result.stderr
