"""Element types that the stored versions do not use."""

import json

from tests.codegen.samples import edited, operator_text, tosagen

STORE = """
sys.path.append(".")
import mine
from mine.enums import DType
graph = tosagen.TosaGraph("TOSA-1.0+FP")
print(graph.add_const((1,), DType.FP8E3M4, 0.3).data.dtype)
print(graph.add_const((1,), DType.INT2, -2).data.dtype)
graph.add_const((1,), DType.INT2, 2)
"""


def test_a_new_type_is_one_entry_in_the_supplement(checkout, write):
    path = checkout.root / "specs" / "supplement.json"
    facts = json.loads(path.read_text())
    source = write(
        edited(('in_out_t="fp16_t"', 'in_out_t="fp8e3m4_t"'), ('"i8_t" out', '"i2_t" out'))
    )
    assert "specs/supplement.json" in checkout.run("generate", source).stderr
    for held, status in (("float8", 1), ("float8_e3m4", 0)):
        facts["types"] |= {"fp8e3m4_t": {"numpy": held}, "i2_t": {}}
        path.write_text(json.dumps(facts))
        assert checkout.run("generate", source, "--out", "mine").returncode == status
    result = checkout.python(STORE)
    assert result.stdout.split() == ["float8_e3m4", "int8"]
    assert "2 does not fit in INT2" in result.stderr


def test_a_tensor_of_size_t_holds_int32_as_the_indices_of_0_90_do(out, write):
    mul = operator_text("MUL")
    indexed = mul.replace(
        '"shape2" tensor-element-type="in_t"', '"shape2" tensor-element-type="size_t"'
    )
    assert tosagen("generate", write(edited((mul, indexed))), "--out", out).exit_code == 0
    assert '"input2", "input", "tensor", dtype=DType.INT32' in (out / "v1_0/mul.py").read_text()
