"""How often the samples are run, which is most of the time that `quantize` takes."""

import pytest
import torch
from torch import nn, randn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT16
from tosagen.pytorch.graphs.running import Runner
from tosagen.quantization.observe.results import FloatResults


@pytest.fixture
def float_runs(monkeypatch):
    """Counts the runs of modules that have no Q nodes."""
    runs, run = [], Runner.run

    def counted(self, *args, **kwargs):
        for results in run(self, *args, **kwargs):
            runs.extend([1] * all("quantize" not in node.name for node in self._steps))
            yield results

    monkeypatch.setattr(Runner, "run", counted)
    return runs


def test_the_search_and_its_checks_do_not_run_the_float_model_again(float_runs):
    torch.manual_seed(0)
    model = nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(32, 32), nn.ReLU()))).eval()
    samples = list(randn(16, 128, 32))
    exported = export(model, samples[:1])
    tosagen.quantize(exported, samples, INT16, min_sqnr_db=None)
    plain = len(float_runs)
    assert tosagen.chosen_modules(tosagen.quantize(exported, samples, INT16, min_sqnr_db=44))
    # Compensation runs the samples once more, the gradients and the weights' noise two each,
    # and the inputs' noise four.
    assert len(float_runs) - plain <= plain + len(samples) + 2 + 2 + 4


@pytest.mark.parametrize(("factor", "kept"), [(1 + 1e-7, {0, 1}), (1.001, {0})])
def test_a_transformed_module_is_the_reference_only_if_it_computes_the_same(factor, kept):
    first, second = randn(2, 100)
    results = FloatResults([(0, [first])])
    results.add(0, [first * factor])
    results.add(1, [second * factor])
    assert results.known.keys() == kept and results.known[0][0] is first
