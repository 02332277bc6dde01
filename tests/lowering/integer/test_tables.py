import torch
import torch.nn.functional as F

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT16, lower, sqnr


class Twins(torch.nn.Module):
    def forward(self, x):
        return F.elu(x, 0.5), F.elu(x, 1.0), F.elu(x.flip(1), 0.5)


def test_tables_with_the_same_scales_are_shared_only_if_their_functions_are_the_same():
    x = torch.linspace(-4, 4, 512).view(1, -1)
    quantized = tosagen.quantize(export(Twins(), [x]), [x], INT16, activations=torch.int16)
    for got, expected in zip(lower(quantized, INT16).run(x), Twins()(x), strict=True):
        assert sqnr(got, expected) > 60
