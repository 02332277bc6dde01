import pytest
import torch
import torch.nn.functional as F

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT16, Net, fake_quantize, lower, sqnr


class Twins(torch.nn.Module):
    def forward(self, x):
        return F.elu(x, 0.5), F.elu(x, 1.0), F.elu(x.flip(1), 0.5)


def test_tables_with_the_same_scales_are_shared_only_if_their_functions_are_the_same():
    x = torch.linspace(-4, 4, 512).view(1, -1)
    quantized = tosagen.quantize(export(Twins(), [x]), [x], INT16, activations=torch.int16)
    for got, expected in zip(lower(quantized, INT16).run(x), Twins()(x), strict=True):
        assert sqnr(got, expected) > 60


@pytest.mark.parametrize("spec", [INT16, "ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("function", [F.gelu, F.silu, F.mish, F.softplus])
@pytest.mark.parametrize("peak", [150, 700])
def test_rare_peaks_do_not_cost_a_function_its_bend(peak, function, spec):
    """The entries of one table would be far apart beside the usual values."""
    step = peak / 32767

    def forward(m, x):
        return fake_quantize(function(fake_quantize(x, step, 0, torch.int16)), step, 0, torch.int16)

    model, x = Net(forward), torch.arange(-32768.0, 32768).view(256, 256) * step
    (got,) = lower(export(model, [x]), spec).run(x)
    assert ((got - model(x)).abs().max() / step).round() <= 1


@pytest.mark.parametrize("spec", [INT16, "ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("function", [F.gelu, lambda x: -F.silu(x), lambda x: -x.clamp(min=-0.7)])
def test_a_result_is_right_up_to_where_it_saturates(function, spec):
    """Each function also bends near zero, the last of them sharply."""
    step, finer = 150 / 32767, 61 / 32767

    def forward(m, x):
        y = function(fake_quantize(x, step, 0, torch.int16))
        return fake_quantize(y, finer, 0, torch.int16)

    model, x = Net(forward), torch.arange(-32768.0, 32768).view(256, 256) * step
    (got,) = lower(export(model, [x]), spec).run(x)
    assert ((got - model(x)).abs().max() / finer).round() <= 2
