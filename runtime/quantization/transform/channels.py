"""Following channels from the weights that make them to the products that read them.

Where every path from a tensor ends in a product, and keeps its channels apart on the way, a channel
can be divided by any positive factor, and multiplied by it again in that product's other operand.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._pytree import tree_map_only

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import arguments, is_plain_layer, name, value, varying_nodes

VIEWS = ops.VIEWS - ops.DROPOUTS - {"expand_as", "reshape_as", "view_as"}
_WEIGHING = (ops.ATTENTION, "matmul", "bmm")
_HOMOGENEOUS = ("leaky_relu", "neg", "relu")
_POOLS = ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")


@dataclass
class Channels:
    """The paths from one node. Indices give each element's channel, and broadcast over a tensor."""

    maker: Node
    """A layer, a norm, or a product with a stored vector. Its parameters have a row per channel."""
    count: int
    readers: dict[Node, torch.Tensor] = field(default_factory=dict)
    """The layers in which paths end, each with the channel of each of its inputs."""
    scores: dict[tuple[Node, int], torch.Tensor] = field(default_factory=dict)
    """The products of queries and keys in which paths end, by which of the two this is."""
    ties: list[torch.Tensor] = field(default_factory=list)
    """Pairs of channels that are added, as in a rotary embedding, and so need one factor."""
    between: list[Node] = field(default_factory=list)
    keeps_offsets: bool = True
    """Whether a constant that is added to a channel arrives unchanged."""
    is_mixed: bool = False
    """Whether the paths pass a product with another activation, whose operands are quantised."""
    steps: list[tuple[str, torch.Tensor]] = field(default_factory=list)
    """Each operator on the way that is no view, with the indices of its operand."""

    @property
    def head_size(self) -> int:
        """If the paths only pass through attention, as whole heads of its values, their size."""
        if len(self.steps) != 1 or self.steps[0][0] not in _WEIGHING:
            return 0
        heads = self.steps[0][1].flatten(0, -2)
        size = heads.shape[1]
        return size * heads.equal(heads[:, :1] // size * size + torch.arange(size).int())


def find_channels(graph: Graph) -> list[Channels]:
    varying, found = varying_nodes(graph), []
    for node in graph.nodes:
        if node in varying and _is_maker(node, varying):
            channels = Channels(node, example_shape(node)[channel_axis(node)])
            found += [channels] if _follow(channels, varying) else []
    return found


def channel_axis(layer: Node) -> int:
    """Where a node's input and output have their channels, counted from the end."""
    return int(1 - value(layer.args[1]).ndim) if name(layer) in ops.CONVOLUTIONS else -1


def is_free(node: Node) -> bool:
    """Whether a node's stored tensors are its own."""
    stored = (source for source in node.all_input_nodes if source.op == "get_attr")
    return all(len(source.users) == 1 for source in stored)


def is_reader(node: Node, varying: set[Node]) -> bool:
    """Whether a node is a layer whose weights can take a factor for each input."""
    if not is_plain_layer(node, varying) or "transpose" in name(node):
        return False
    others = tied_embeddings(node)
    return not arguments(node).get("transposed") and all(name(n) == "embedding" for n in others)


def tied_embeddings(layer: Node) -> list[Node]:
    """The other users of a reader's weights."""
    return [user for user in layer.all_input_nodes[1].users if user is not layer]


def origin_of(x: Node) -> Node:
    """The node that computes what `x` shows."""
    while name(x) in ops.VIEWS:
        x = x.all_input_nodes[0]
    return x


def example_shape(node: Node) -> list[int]:
    """The shape, at the sizes of the export's example if it is dynamic."""
    return [optimization_hint(size) for size in value(node).shape]


def viewed_like(view: Node, operand: Any) -> Any:
    """What a view shows of another operand, of the example's shape."""
    args, kwargs = map_arg((view.args[1:], view.kwargs), lambda n: optimization_hint(value(n)))
    assert callable(view.target)
    return view.target(operand, *args, **kwargs)


def store(node: Node, data: torch.Tensor) -> None:
    """Give a stored tensor new values, in this module alone."""
    model = node.graph.owning_module
    assert isinstance(model, GraphModule)
    model.register_buffer(str(node.target), data)


def _is_maker(node: Node, varying: set[Node]) -> bool:
    stored = [source for source in node.all_input_nodes if source not in varying]
    if not stored or any(source.op != "get_attr" for source in stored) or not is_free(node):
        return False
    if is_reader(node, varying):
        count = example_shape(node)[channel_axis(node)]
        return all(value(source).shape[:1] == (count,) for source in stored)
    is_norm = name(node) in ("layer_norm", "rms_norm") and arguments(node)["weight"] in stored
    if not (is_norm or name(node) == "mul") or len(node.all_input_nodes) > len(stored) + 1:
        return False
    return all(example_shape(source) == example_shape(node)[-1:] != [] for source in stored)


def _follow(channels: Channels, varying: set[Node]) -> bool:
    maker, axis = channels.maker, channel_axis(channels.maker)
    sizes = [channels.count if dim == axis else 1 for dim in range(-value(maker).ndim, 0)]
    indices = {maker: torch.arange(channels.count, dtype=torch.int32).view(sizes)}
    pending, seen = sorted(maker.users), set(maker.users)
    while pending:
        user = heappop(pending)  # In the graph's order, so that all its operands are known.
        if name(user) == "sym_size" or _ends(channels, user, indices, varying):
            continue
        passed = _passed(channels, user, indices)
        if passed is None:
            return False
        indices[user] = passed
        channels.between.append(user)
        for later in user.users.keys() - seen:
            heappush(pending, later)
        seen.update(user.users)
    return bool(channels.readers) != bool(channels.scores)


def _ends(channels: Channels, user: Node, indices: dict[Node, Any], varying: set[Node]) -> bool:
    """Note `user` if it is a product that sums over these channels."""
    places = [at for at, arg in enumerate(user.args) if isinstance(arg, Node) and arg in indices]
    if len(places) != 1 or any(n in indices for n in user.kwargs.values() if isinstance(n, Node)):
        return False
    own = indices[user.args[places[0]]]  # type: ignore[index]
    if is_reader(user, varying):
        if not 1 < own.shape[channel_axis(user)] == own.numel():
            return False
        channels.readers[user] = own.flatten().long()
        return True
    if name(user) not in _WEIGHING or places[0] > 1 or own.ndim < 3:
        return False
    own = own.mT if places[0] and name(user) != ops.ATTENTION else own
    if own.shape[-2] == 1 < own.shape[-1]:
        channels.scores[user, places[0]] = own.long()
    return (user, places[0]) in channels.scores


def _passed(channels: Channels, user: Node, indices: dict[Node, Any]) -> Any:
    """The channels of `user`, if each of its elements is proportional to one channel."""
    kind, sources = name(user), [n for n in user.all_input_nodes if n in indices]
    own = indices[sources[0]]
    if kind == "getitem":
        return viewed_like(user, own)
    if kind in VIEWS:
        whole = own.expand(example_shape(sources[0])).contiguous()
        return tree_map_only(torch.Tensor, _compact, viewed_like(user, whole))
    channels.steps.append((kind, own))
    if (kind == "div" and user.args[1] in sources) or user.kwargs.get("rounding_mode"):
        return None
    if kind in _WEIGHING:
        channels.is_mixed = True
        channels.keeps_offsets &= kind == ops.ATTENTION and _weighs_every_row(user)
        return _through_values(user, sources, own)
    channels.keeps_offsets = False
    if kind in _HOMOGENEOUS or (kind in _POOLS and own.shape[-2:] == (1, 1)):
        return own
    if kind in ("mul", "div") and sum(arg in sources for arg in user.args) == 1:
        channels.is_mixed |= any(
            n.op != "get_attr" for n in user.all_input_nodes if n not in sources
        )
        return own[(None,) * (value(user).ndim - own.ndim)]
    if kind in ("add", "sub") and all(arg in sources for arg in user.args[:2]):
        pair = torch.broadcast_tensors(own, indices[sources[-1]])
        channels.ties.append(torch.stack(pair).flatten(1).long())
        return pair[0]
    if kind == "cat" and sources == user.all_input_nodes:
        given = arguments(user)
        parts = [indices[part].expand(example_shape(part)) for part in given["tensors"]]
        return _compact(torch.cat(parts, given["dim"]))
    return None


def _through_values(user: Node, sources: list[Node], own: torch.Tensor) -> torch.Tensor | None:
    position = 2 if name(user) == ops.ATTENTION else 1
    if sources != [user.args[position]] or user.args.count(sources[0]) > 1 or own.ndim < 3:
        return None
    if own.shape[-2] != 1 or own.ndim != value(user).ndim:
        return None
    heads = own.shape[-3]  # Several heads of queries may share one of values.
    return own.repeat_interleave(example_shape(user)[-3] // heads, -3) if heads > 1 else own


def _weighs_every_row(attention: Node) -> bool:
    """Whether each row's weights add up to 1. A row that a mask hides whole has none."""
    mask = arguments(attention)["attn_mask"]
    if mask is None or mask.op != "get_attr":
        return mask is None
    shown = value(mask) if value(mask).dtype == torch.bool else value(mask) > -torch.inf
    return bool(shown.any(-1).all())


def _compact(indices: torch.Tensor) -> torch.Tensor:
    for dim in range(indices.ndim):
        if indices.shape[dim] > 1 and indices.equal(
            (first := indices.narrow(dim, 0, 1)).expand_as(indices)
        ):
            indices = first
    return indices.clone()
