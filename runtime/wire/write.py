"""Turn a graph into the bytes of a `.tosa` file."""

from tosagen.core.graph import TosaGraph
from tosagen.wire import legacy, serializer
from tosagen.wire.blocks import arrange
from tosagen.wire.schema import load_schema
from tosagen.wire.weights import append_weights, check_size, constants_size


def write(graph: TosaGraph) -> bytes:
    """Write `graph` for its specification's version. The same graph gives the same bytes."""
    schema = load_schema(graph.spec.wire)
    blocks = arrange(graph, schema)
    check_size(constants_size(blocks, schema))
    if schema.legacy:
        skeleton = legacy.serialize(blocks, graph.spec, schema)
    else:
        skeleton = serializer.serialize(blocks, graph.spec)
    return append_weights(skeleton, blocks, schema)
