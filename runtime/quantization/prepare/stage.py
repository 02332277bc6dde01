"""The preparing stage: rewrites of a float module that come before anything is measured."""

from collections.abc import Sequence

from torch.fx import GraphModule

from tosagen.pytorch.graphs.running import Sample, fold_constants
from tosagen.quantization.pins import Pins
from tosagen.quantization.prepare.batch_norm import fold_channel_scales, remove_batch_norms
from tosagen.quantization.prepare.hidden_rows import HiddenRows
from tosagen.quantization.prepare.logarithms import in_logarithms
from tosagen.quantization.prepare.masks import note_mask_sizes
from tosagen.quantization.prepare.patterns import expose_factors
from tosagen.quantization.prepare.rewrites import rewrite
from tosagen.quantization.prepare.units import separate_units
from tosagen.quantization.settings import Settings
from tosagen.tosa.targets.specification import TosaSpecification


def prepare(
    model: GraphModule, samples: Sequence[Sample], settings: Settings, spec: TosaSpecification
) -> Pins:
    remove_batch_norms(model)
    expose_factors(model.graph)
    pins = rewrite(model, settings, spec)
    HiddenRows(model.graph, samples).rewrite()
    fold_constants(model)
    fold_channel_scales(model, settings)
    separate_units(model, settings)
    pins |= in_logarithms(model.graph, settings, spec)
    note_mask_sizes(model, samples)
    return pins
