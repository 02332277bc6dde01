"""Notes on nodes, which pass from the quantiser to the lowering. Export and saving keep them."""

from torch.fx import Node


def add_note(node: Node, key: str, value: float | bool) -> None:
    """The dictionary is replaced, since a node's copies share it."""
    node.meta["custom"] = {**node.meta.get("custom", {}), key: value}
