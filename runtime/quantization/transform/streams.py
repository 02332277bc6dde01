"""Finding residual streams: the running sums that linear layers add to, and that norms read."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import arguments, is_plain_layer, name, value
from tosagen.pytorch.qdq.lookahead import readers
from tosagen.quantization.transform.channels import (
    VIEWS,
    Channels,
    example_shape,
    is_free,
    origin_of,
    viewed_like,
)


@dataclass(frozen=True)
class Stream:
    """Every tensor in it has its channels on the last axis."""

    width: int
    writers: list[Node]
    """The linear layers that add to it."""
    entries: dict[Node, list[Node]]
    """Any other tensors that join it, such as an embedding, each with its users in the stream."""
    norms: dict[Node, Channels]
    """The norms whose results only linear layers read, each with the paths to those."""
    exits: dict[Node, list[Node]]
    """The tensors that anything else reads, each with those readers."""

    @property
    def readers(self) -> list[Node]:
        return [*self.norms, *(user for users in self.exits.values() for user in users)]


def find_streams(graph: Graph, varying: set[Node], groups: Iterable[Channels]) -> list[Stream]:
    """Those that some norm reads whose channels are among `groups`."""
    norms = {norm: group for group in groups if (norm := _norm_before(group))}
    owners: dict[Node, list[Node]] = {}
    for node in graph.nodes if norms else ():
        joined = [owners[source] for source in node.all_input_nodes if source in owners]
        if name(node) == "linear" and is_plain_layer(node, varying) and is_free(node):
            owners[node] = [node]
        elif joined and _carries(node, varying):
            first, second = joined[0], joined[-1]
            added = [node] if first is second else [node, *second]
            first += added
            owners |= dict.fromkeys(added, first)
    streams = [_stream(members, norms) for node, members in owners.items() if node is members[0]]
    return [stream for stream in streams if stream.norms and not _meets_an_output(stream)]


def is_row_norm(node: Node, kinds: Collection[str] = ("layer_norm", "rms_norm")) -> bool:
    return name(node) in kinds and len(arguments(node)["normalized_shape"]) == 1


def _stream(joined: list[Node], norms: dict[Node, Channels]) -> Stream:
    """It takes its own out of `norms`, since two streams may start from what one norm reads."""
    nodes, members = sorted(joined), set(joined)
    writers = [node for node in nodes if name(node) == "linear"]
    sums = (node for node in nodes if name(node) in ("add", "sub"))
    foreign = sorted({source for node in sums for source in node.all_input_nodes} - members)
    users = [user for node in (*foreign, *nodes) for user in node.users]
    own = {user: norms.pop(user) for user in users if user in norms}
    inside = (members - set(writers)) | own.keys()
    entries = {node: sorted(inside.intersection(node.users)) for node in foreign}
    exits = {
        node: others
        for node in nodes
        if (others := sorted(n for n in node.users if n not in inside and name(n) != "sym_size"))
    }
    return Stream(value(writers[0]).shape[-1], writers, entries, own, exits)


def _meets_an_output(stream: Stream) -> bool:
    """A change of basis gives 16 bits to the tensors at a stream's ends, and a port must keep 8."""
    ends = map(origin_of, (*stream.entries, *stream.exits))
    found = (user for end in ends for _, user in readers(end, lambda n: name(n) in ops.VIEWS))
    return any(user.op == "output" for user in found)


def _norm_before(group: Channels) -> Node | None:
    """The norm whose channels these are, if they go straight to layers that share no weights."""
    maker = group.maker
    (source,) = (node for node in maker.all_input_nodes if node.op != "get_attr")
    is_factor = name(maker) == "mul" and len(source.users) == len(source.all_input_nodes) == 1
    norm, in_order = source if is_factor else maker, torch.arange(group.count)
    is_plain = is_row_norm(norm) and not group.steps and not group.scores
    if is_plain and all(name(layer) == "linear" and is_free(layer) for layer in group.readers):
        return norm if all(map(in_order.equal, group.readers.values())) else None
    return None


def _carries(node: Node, varying: set[Node]) -> bool:
    """Whether a node only adds, scales or moves whole rows of activations."""
    kind, result = name(node), value(node)
    tensors = [source for source in node.all_input_nodes if torch.is_tensor(value(source))]
    if not torch.is_tensor(result) or not varying.issuperset(tensors):
        return False
    if any(
        (x.shape[-1:], x.dtype) != (result.shape[-1:], result.dtype) for x in map(value, tensors)
    ):
        return False
    if kind in ("add", "sub"):
        return tuple(node.all_input_nodes) == node.args[:2] and len(tensors) == 2
    if kind == "mul":
        return isinstance(node.args[1], int | float)
    if kind not in VIEWS or kind == "reshape":
        return kind == "reshape"
    shape = example_shape(tensors[0])
    return bool(viewed_like(node, torch.empty(shape[-1]).expand(shape)).stride(-1) == 1)
