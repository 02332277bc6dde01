"""Equalising a norm that a residual sum reads too, as in BERT.

Its own weights cannot be rescaled, so the layers that read it get a factor for each channel on a
branch of their own. Factors that equalisation leaves at 1 are removed again.
"""

import torch
from torch.fx import GraphModule

from tosagen.qdq.lookahead import destination
from tosagen.qdq.rows import note_coarsest_step
from tosagen.quantizer.editing import Rewriter, is_plain_layer, name, value, varying_nodes
from tosagen.quantizer.marks import BRANCH


def add_branches(model: GraphModule) -> None:
    varying = varying_nodes(model.graph)
    for norm in [node for node in model.graph.nodes if name(node) in ("layer_norm", "rms_norm")]:
        layers = [n for n in norm.users if name(n) == "linear" and is_plain_layer(n, varying)]
        if layers and any(name(user) in ("add", "sub") for user in norm.users):
            new = Rewriter(norm)
            ones = new.constant(torch.ones(value(layers[0].args[1]).shape[1]))
            branch = new(torch.ops.aten.mul.Tensor, norm, ones)
            branch.meta[BRANCH] = True
            norm.append(branch)
            for layer in layers:
                layer.replace_input_with(norm, branch)


def finish_branches(model: GraphModule) -> None:
    """Once the Q nodes are in, drop the idle branches, and keep what the others read precise."""
    for branch in [node for node in model.graph.nodes if node.meta.pop(BRANCH, False)]:
        norm, factors = branch.all_input_nodes
        if (value(factors) == 1).all():
            Rewriter(branch).finish(norm)
            model.graph.erase_node(factors)
        elif coding := destination(branch):
            note_coarsest_step(branch, coding.scale / 2)
