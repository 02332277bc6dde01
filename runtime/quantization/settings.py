"""Which precision each part of a model gets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch.fx import Graph, Node

from tosagen.errors import TosagenError, UnsupportedError, suggestion
from tosagen.generated.enums import DType
from tosagen.pytorch.aten.categories import MULTIPLIERS
from tosagen.pytorch.graphs.editing import name
from tosagen.tosa.targets.specification import TosaSpecification

FOLDED = "tosagen_folded"
"""In a layer's metadata: the module stack of the batch norm that was folded into it."""
_STACKS = "nn_module_stack", FOLDED
INT4: torch.dtype = torch.int4  # type: ignore[attr-defined]
LARGEST_CODES = {INT4: 7, torch.int8: 127, torch.int16: 127 * 256}
"""For each type of weights. Those of 16 bits are applied a byte at a time."""
ModuleSettings: TypeAlias = Mapping[str | type, torch.dtype | Mapping[str, Any]]


@dataclass(frozen=True)
class Setting:
    activations: torch.dtype
    per_channel: bool
    weights: torch.dtype = torch.int8
    outputs: torch.dtype = torch.int8
    """The least type of the output ports that the module computes."""
    probabilities: torch.dtype = torch.int8
    """The least type of the weights with which its attention sums the values."""
    compensated: bool = False
    """Whether its weights are rounded with compensation, however little noise they have."""

    @property
    def is_float(self) -> bool:
        return self.activations == torch.float32

    def changes(self, default: Setting) -> dict[str, str | bool]:
        """The activations' type and whatever else differs from `default`, as JSON."""
        return {
            key: str(own).removeprefix("torch.") if isinstance(own, torch.dtype) else own
            for key, own in vars(self).items()
            if key == "activations" or own != getattr(default, key)
        }


class Change(NamedTuple):
    """One field of one module's setting, made as accurate as it can be."""

    field: Literal["activations", "weights", "outputs", "probabilities", "compensated"]
    module: str


Widening: TypeAlias = frozenset[Change]


def from_changes(changes: Mapping[str, str | bool]) -> torch.dtype | dict[str, Any]:
    """A value for `modules`, from what `Setting.changes` gave."""
    given = {key: getattr(torch, x) if isinstance(x, str) else x for key, x in changes.items()}
    only = given["activations"]
    return only if len(given) == 1 and isinstance(only, torch.dtype) else given


class Settings:
    """A default, and overrides by module path or class, or by node name. The innermost wins."""

    def __init__(
        self,
        spec: TosaSpecification,
        default: Setting,
        modules: ModuleSettings,
        chosen: bool = True,
    ) -> None:
        """`chosen` tells whether the user chose the default type of the activations."""
        if not spec.support_integer():
            raise UnsupportedError(f"{spec} has no integer profile to quantise for", ("+INT",))
        self.default, self._spec = _checked(default, spec), spec
        if default.activations == torch.int16:
            self._require_int16()
        self._default_is_chosen, self._found = chosen, dict[object, Setting]()
        self._chosen = {
            _key(module): chosen or not isinstance(changes, Mapping) or "activations" in changes
            for module, changes in modules.items()
        }
        self._overrides = {
            _key(module): _checked(_overridden(default, module, changes), spec)
            for module, changes in modules.items()
        }

    def overridden(self, modules: Mapping[str, Setting]) -> Settings:
        """These settings, with more modules' own."""
        result = copy(self)
        result._found = {}
        result._overrides = self._overrides | {_key(path): s for path, s in modules.items()}
        return result

    def widened(self, graph: Graph, widening: Widening) -> dict[str, Setting]:
        """The overrides that make these changes to the modules' own nodes, and not to children."""
        if not widening:
            return {}
        nodes = {module_of(node): node for node in graph.nodes if node.op == "call_function"}
        with_ports = set(map(module_of, graph.output_node().all_input_nodes))
        changes = defaultdict[str, dict[str, Any]](dict)
        for field, path in widening:
            changes[path][field] = True if field == "compensated" else torch.int16
        chosen: dict[str, Setting] = {}
        for path in sorted(nodes, key=lambda path: len(path.split(".")) if path else 0):
            wanted = replace(self.of(nodes[path]), **changes[path])
            inherited = self.overridden(chosen).of(nodes[path])
            if path not in with_ports:
                inherited = replace(inherited, outputs=wanted.outputs)
            if inherited != wanted:
                chosen[path] = wanted
        return chosen

    def is_chosen(self, node: Node) -> bool:
        """Whether the user chose the type of a node's activations, which must then stay."""
        matches = (self._chosen[key] for key in _keys(node) if key in self._chosen)
        return next(matches, self._default_is_chosen)

    def of(self, node: Node) -> Setting:
        if not self._overrides:
            return self.default
        stacks = tuple(tuple(node.meta.get(key, {}).values()) for key in _STACKS)
        if stacks not in self._found:
            matches = (self._overrides[key] for key in _keys(node) if key in self._overrides)
            self._found[stacks] = next(matches, self.default)
        return self._found[stacks]

    def mark_nodes(self, graph: Graph) -> set[tuple[str, str]]:
        """Make a module of each node that an override names, so that its rewrites inherit that.

        A module wins over a node of the same name. This gives all that an override could name.
        """
        if not self._overrides:
            return set()
        known = {key for node in graph.nodes for key in _keys(node)}
        nodes = {("path", node.name): node for node in graph.nodes if node.op == "call_function"}
        for key in (nodes.keys() & self._overrides.keys()) - known:
            meta, own = nodes[key].meta, {key[1]: (key[1], "torch.fx.Node")}
            meta["nn_module_stack"] = meta.get("nn_module_stack", {}) | own
        return known | nodes.keys()

    def check_all_apply(self, graph: Graph, exported: set[tuple[str, str]]) -> None:
        """Refuse an override that matches nothing: it is most likely misspelt.

        Reports also name the nodes that rewrites made. `exported` holds the names before those.
        """
        if not self._overrides:
            return
        known = exported | self.mark_nodes(graph)
        for kind, key in self._overrides:
            if (kind, key) not in known:
                hint = suggestion(key, (n for k, n in known if k == kind))
                node = ", and no node of that name" * (kind == "path")
                raise TosagenError(f"the model runs no module with the {kind} {key!r}{node}{hint}")
        if any(
            name(n) in MULTIPLIERS and self.of(n).activations == torch.int16 for n in graph.nodes
        ):
            self._require_int16()

    def _require_int16(self) -> None:
        """Only convolutions and matrix products need the extension."""
        if not self._spec.supports("CONV2D", input=DType.INT16):
            raise UnsupportedError(
                f"int16 activations need +int16, which {self._spec} lacks", ("+int16",)
            )


def module_of(node: Node) -> str:
    """The path of the innermost module that runs a node. The model's own is empty."""
    return next((key for kind, key in _keys(node) if kind == "path"), "")


def _key(module: str | type) -> tuple[str, str]:
    if isinstance(module, str):
        return "path", module
    if isinstance(module, type):
        return "class", f"{module.__module__}.{module.__qualname__}"
    raise TosagenError(f"a module is named by its path or its class, not by {module!r}")


def _keys(node: Node) -> Iterator[tuple[str, str]]:
    stacks = (node.meta.get(key, {}) for key in _STACKS)
    for path, kind in (module for stack in stacks for module in reversed(stack.values())):
        yield "path", path
        yield ("class", kind) if isinstance(kind, str) else _key(kind)
        # A container such as ModuleList is never called, so it is not on the stack.
        while "." in path and path.rpartition(".")[2].isdigit():
            path = path.rpartition(".")[0]
            yield "path", path


def _overridden(default: Setting, module: object, changes: object) -> Setting:
    if isinstance(changes, torch.dtype):
        return replace(default, activations=changes)
    names = [field.name for field in fields(Setting)]
    if not isinstance(changes, Mapping) or not set(changes) <= set(names):
        raise TosagenError(
            f"the setting for {module!r} must be a dtype, or a dict with keys among {names},"
            f" not {changes!r}"
        )
    return replace(default, **changes)


def _checked(setting: Setting, spec: TosaSpecification) -> Setting:
    if setting.activations not in (torch.int8, torch.int16, torch.float32):
        raise TosagenError(
            "activations must be torch.int8, torch.int16 or torch.float32,"
            f" not {setting.activations!r}"
        )
    for field, dtype in (("outputs", setting.outputs), ("probabilities", setting.probabilities)):
        if dtype not in (torch.int8, torch.int16):
            raise TosagenError(f"{field} must be torch.int8 or torch.int16, not {dtype!r}")
    if not isinstance(setting.compensated, bool):
        raise TosagenError(f"compensated must be True or False, not {setting.compensated!r}")
    if setting.weights not in list(LARGEST_CODES):
        raise TosagenError(
            f"weights must be torch.int8, torch.int4 or torch.int16, not {setting.weights!r}"
        )
    if setting.weights == INT4 and not spec.supports("CONV2D", weight=DType.INT4):
        raise UnsupportedError(f"int4 weights need +int4, which {spec} lacks", ("+int4",))
    if setting.is_float and not spec.support_float():
        raise UnsupportedError(f"float activations need +FP, which {spec} lacks", ("+FP",))
    return setting
