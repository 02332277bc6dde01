"""A power keeps its small values until its root or logarithm, however it is spelt."""

import math

import pytest
import torch
import torch.nn.functional as F

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, Net, assert_accurate, quantize, sqnr

U55, U85 = "ethos-u55-128", "ethos-u85-256"
BANK = (1 - (torch.arange(12)[:, None] - torch.arange(1, 12, 3)).abs() / 3).clamp(min=0)


def spectrum(decades):
    """Real and imaginary parts, whose frames fade by so many decades."""
    torch.manual_seed(0)
    angle = 2 * math.pi * torch.rand(1, 12, 30)
    size = torch.logspace(0, -decades, 30) * (0.5 + torch.rand(1, 12, 30))
    return size * angle.cos(), size * angle.sin()


def magnitudes(a, b):
    z = torch.stack([a, b], -1)
    return [
        (a**2 + b**2 + 1e-9).sqrt(),
        (a * a + b * b) ** 0.5,
        torch.hypot(a, b),
        z.norm(dim=-1),
        z.square().sum(-1).sqrt(),
        (z[..., 0] * z[..., 0] + z[..., 1] * z[..., 1]).sqrt(),
        (0.5 * a * a).addcmul(b, b).sqrt(),
        F.avg_pool1d(a * a, 3).sqrt(),
        F.lp_pool1d(a, 2, 3),
        (a.var(1) + 1e-9).sqrt(),
        torch.cdist(a.mT, b.mT),
    ]


def log_mels(m, a, b):
    power = a**2 + b**2
    return [
        (power.mT @ m.bank + 1e-9).log(),
        10 * (m.bank.T @ power).clamp(min=1e-10).log10(),
        torch.einsum("bft,fm->bmt", power, m.bank).log2(),
        F.conv1d(a.hypot(b) ** 2, m.bank.T[..., None]).log(),
        (m.bank.T @ a.hypot(b)).clamp(min=1e-5).log(),
        (1e4 * power.clamp(min=1e-8).mean(1)).log1p(),
        power**0.1,
        F.linear(power.mT, m.bank.T, torch.full((4,), 1e-7)).log(),
        torch.where(power > 1e-6, power, 1e-6).log(),
        F.pad(power[:, [1, 2, 5, 9]], (1, 0), value=1e-3).abs().log(),
        F.max_pool1d(power, 2).flip(1).log(),
        power.max(1).values.log(),
        (1e5 * (a ** torch.tensor(2.0) + b * b)).asinh(),
        torch.einsum("bft,bft->bt", a, a).log(),
    ]


@pytest.mark.parametrize("spec", [INT, U55])
def test_a_magnitude_is_about_as_precise_as_its_operands(spec):
    assert_accurate(magnitudes, spectrum(2), 32, spec)


@pytest.mark.parametrize("spec", [INT, U55, U85])
def test_a_logarithm_spans_60_decibels(spec):
    ports = {name: {"dtype": torch.int16} for name in ("inputs_0", "inputs_1")}
    assert_accurate(Net(log_mels, bank=BANK), spectrum(3), 38, spec, ports=ports)


def test_computed_amplitudes_keep_what_8_bits_would_lose():
    def model(a, b):
        return ((a * b) ** 2 + (a * a.flip(1)) ** 2 + 1e-7).log()

    torch.manual_seed(0)
    assert_accurate(model, (0.02 + torch.rand(4, 50) ** 2, 0.02 + torch.rand(4, 50) ** 2), 30, U55)


def test_silence_gives_the_floor_of_the_logarithm():
    a, b = (F.pad(part, (0, 5)) for part in spectrum(1))
    model = Net(lambda m, a, b: ((a**2 + b**2).mT @ m.bank).clamp(min=1e-12).log10(), bank=BANK)
    (got,) = tosagen.lower(quantize(model, (a, b), U55), U55).run(a, b)
    torch.testing.assert_close(got[:, -5:], torch.full((1, 5, 4), -12.0), atol=0.05, rtol=0)
    assert sqnr(got, model(a, b)) > 40


def test_a_bank_with_negative_weights_is_an_ordinary_layer():
    model = Net(lambda m, a, b: ((a**2 + b**2).mT @ m.bank + 9).log(), bank=BANK - 0.5)
    assert_accurate(model, spectrum(1), 40, U55)


@pytest.mark.parametrize("spec", [U55, U85])
def test_inputs_at_the_limits_of_their_ports_overflow_nothing(spec):
    def model(m, a, b):
        power = a * a + b * b
        return (power + a * a + 0.3 * b * b).sqrt(), (power.mT @ m.bank).log(), power.sum(1).sqrt()

    quantized = quantize(Net(model, bank=BANK), spectrum(1), spec, activations=torch.int16)
    program = tosagen.lower(quantized, spec)
    for ends in [(-9.0, -9.0), (9.0, 9.0), (-9.0, 0.0)]:
        inputs = [torch.full((1, 12, 30), end) for end in ends]
        assert sqnr(program.run(*inputs), quantized.module()(*inputs)) > 60


@pytest.mark.parametrize("spec", [INT + "+int16", U55])
def test_a_square_keeps_its_small_values_until_it_divides(spec):
    def gains(a, b):
        power, variance = a**2 + b**2 + 1e-4, a.var(1, keepdim=True)
        return [(b / (a.square() + 1e-4)).tanh(), a / power, a * power**-1, a / variance]

    for inputs in (spectrum(0), spectrum(2)):
        program = tosagen.lower(quantize(gains, inputs, spec, activations=torch.int16), spec)
        pairs = zip(program.run(*inputs), gains(*inputs), strict=True)
        assert min(sqnr(*pair) for pair in pairs) > 45


def quotients(m, a, b):
    power = a**2 + b**2
    mel = m.bank.T @ power
    smooth = F.avg_pool1d(mel, 3, 1, 1) + 1e-6
    return [
        (mel / smooth**0.98 + 2).sqrt() - 2**0.5,
        ((-0.9 * smooth.log()).exp() * mel + 2) ** m.exponents,
        mel * smooth**-m.exponents,
        (power / power.amax()).clamp(min=1e-6).log10(),
        power / (power.sum(1, True) + 1e-6),
    ]


@pytest.mark.parametrize("spec", [INT + "+int16", U55])
def test_a_quotient_of_powers_is_as_precise_in_quiet_frames_as_in_loud_ones(spec):
    model = Net(quotients, bank=BANK, exponents=torch.linspace(0.5, 0.98, 4)[:, None])
    quantized = quantize(model, spectrum(3), spec, activations=torch.int16)
    silenced = [x * (torch.arange(30) % 10 < 6) for x in spectrum(3)]
    for inputs in (spectrum(3), silenced):
        assert sqnr(tosagen.lower(quantized, spec).run(*inputs), model(*inputs)) > 35


def test_stored_exponents():
    def model(x):
        return x ** torch.tensor([0.3, 0.5, 1.7, 2.2])

    assert_accurate(model, (torch.arange(64.0).view(16, 4) / 32,), 35, U55)
    with pytest.raises(tosagen.TosagenError, match="no integer form"):  # Signs would be lost.
        tosagen.lower(quantize(lambda x: x ** torch.arange(4.0), (torch.randn(5, 4),), U55), U55)


def test_a_floor_that_others_read_too_still_reaches_its_logarithm():
    def model(a, b):
        power = (a**2 + b**2).clamp(min=1e-12)
        return power.log10() - power.amax().log10()

    inputs = tuple(F.pad(part, (0, 5)) for part in spectrum(1))
    assert_accurate(model, inputs, 45, U55, activations=torch.int16)


def test_amplitudes_before_a_logarithm_spend_no_bit_on_room():
    def steps(root):
        model = Net(lambda m, a, b: root((a * b) ** 2 + (a * b.flip(1)) ** 2 + 1e-7))
        nodes = quantize(model, spectrum(1), U55).graph.nodes
        return [n.args[1] for n in nodes if n.name.startswith("quant") and torch.int16 in n.args]

    assert [2 * step for step in steps(torch.log)] == pytest.approx(steps(torch.sqrt))
    assert len(steps(torch.log)) == 2


def test_the_file_follows_the_program_where_another_function_ends_the_way():
    def model(a, b):
        power = a * a + b * b
        return [(y.mean(1) + 1e-3).log() for y in (F.threshold(power, 1e-5, 0), power.nan_to_num())]

    quantized = quantize(model, inputs := spectrum(2), U55, activations=torch.int16)
    assert sqnr(tosagen.lower(quantized, U55).run(*inputs), quantized.module()(*inputs)) > 50


def test_a_file_that_loses_the_quietest_powers_is_refused():
    def model(a, b):
        return ((a * a + b * b).masked_fill(torch.arange(30) == 3, 1e4) + 1e-7).log()

    inputs, options = spectrum(2.5), {"activations": torch.int16}
    unchecked = quantize(model, inputs, U55, **options)
    assert sqnr(unchecked.module()(*inputs), model(*inputs)) > 40
    assert sqnr(tosagen.lower(unchecked, U55).run(*inputs), model(*inputs)) < 30
    with pytest.raises(tosagen.TosagenError, match="in PyTorch, but in the file output0 has"):
        tosagen.quantize(export(model, inputs), [inputs], U55, min_sqnr_db=35, **options)
