"""An NPU as a target. docs/npus.md describes the file that states one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

Setting = bool | int | str | tuple[int, ...]
"""The value of an attribute or of a small constant input."""

MEASURES = {
    "stride": "the stride",
    "dilation": "the dilation",
    "kernel_height": "the kernel's height",
    "kernel_depth": "the kernel's depth",
    "kernel_area": "the kernel's height times its width",
    "padded_kernel": "the longer side of a kernel with padding",
    "weight_sum": "the sum of one output channel's absolute weights",
    "batch": "the batch size",
    "channels": "the length of the last axis",
    "size": "the length of any axis",
    "rank": "the rank",
    "repeats": "the number of repeats along one axis",
    "row_bytes": "the size of the last axis in bytes",
    "outer_size": "the product of all axes but the two shortest",
    "axis_length": "the length of the axis that it works along",
    "beside_axis": "the product of the axes on one side of an axis other than the last",
    "other_axes": "the product of the axes that it does not work along",
}
"""The numbers about an operator that an NPU can limit, and how messages call them."""


@dataclass(frozen=True)
class Limits:
    """What an NPU asks of one operator beyond TOSA. An empty field asks nothing."""

    types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a type variable of the specification, the types that it may have."""
    except_types: tuple[Mapping[str, str], ...] = ()
    """Combinations of type variables that are ruled out."""
    forms: tuple[Mapping[str, Setting], ...] = ()
    """The arguments must have the values of one of these."""
    axes: tuple[int, ...] = ()
    """The axes that it can work along, counted from the end."""
    constant: tuple[str, ...] = ()
    """Inputs that cannot be computed."""
    most: Mapping[str, int] = field(default_factory=dict)
    """Upper bounds on `MEASURES`."""

    def has_types(self, types: Mapping[str, object]) -> bool:
        """Tell whether type variables may have these values. Not all need be given."""
        return all(
            types[name] in allowed for name, allowed in self.types.items() if name in types
        ) and not any(ruled_out.items() <= types.items() for ruled_out in self.except_types)

    def has_form(self, arguments: Mapping[str, object]) -> bool:
        """Tell whether arguments may have these values. Not all need be given."""
        return not self.forms or any(
            all(arguments.get(name, value) == value for name, value in form.items())
            for form in self.forms
        )

    def phrases(self) -> list[str]:
        """Say what the limits are, one to a phrase."""
        return [
            *(f"{name} is {' or '.join(types)}" for name, types in self.types.items()),
            *(f"not {describe(types)}" for types in self.except_types),
            *(
                ["it has " + " or ".join(f"({describe(f)})" for f in self.forms)]
                if self.forms
                else []
            ),
            *([f"the axis is {' or '.join(map(str, self.axes))}"] if self.axes else []),
            *(f"{name} is a constant" for name in self.constant),
            *(f"{MEASURES[name]} is at most {most:,}" for name, most in self.most.items()),
        ]


@dataclass(frozen=True)
class Tuning:
    """How to shape a graph so that it runs fast. None of this decides what can be lowered."""

    fast_stride: int
    """A convolution with a longer stride is slow."""
    input_lanes: int
    """A convolution reads this many input channels at once, however few there are."""
    output_lanes: int
    """This many channels are written at once."""
    depthwise_lanes: int
    """A depthwise convolution works on this many channels at once, however few there are."""
    pixels_at_once: int
    """Neighbouring pixels of a row are computed in groups of this many."""
    rows_at_once: int
    """Rows are computed in groups of this many, whatever the image's shape."""
    taps_at_once: int
    """With few input channels, a kernel's taps are multiplied in groups of this many."""
    products_at_once: int
    """MATMUL's products in a cycle. With 1, it is a MUL and a sum for each column of the result."""
    free_products: int
    """A convolution takes no longer for up to this many products in each result."""
    fast_reduce_max: int
    """REDUCE_MAX of int32 is slow along an axis longer than this."""
    small_constant: int
    """A constant operand with more elements is worth storing in 16 bits and not in 32."""
    int8_sum_shift: int
    """int8 operands of ADD are rescaled for free if the coarser is shifted left by this much."""
    int16_sum_shift: int
    """The same for int16."""
    slow_sums: bool
    """Whether ADD takes several times as long for each result as a depthwise convolution."""
    rescales_operands: bool
    """Whether elementwise operators rescale narrow operands as they read them."""
    rescales_wide_sums: bool
    """Whether a RESCALE is free after an ADD of int32, and slow by itself."""
    rescales_shifted_products: bool
    """Whether a RESCALE is free after a MUL that shifts."""
    rounds_tables: bool
    """Whether an int16 TABLE is fast only if its result is rounded to int16 at once."""


@dataclass(frozen=True)
class Npu:
    name: str
    """As its compiler spells it: "ethos-u55-128"."""
    source: str
    """The spec string that stands for it: its name, or the path of a vendor's file."""
    family: str = field(compare=False)
    tosa: str = field(compare=False)
    """The spec string of its TOSA version, profile, extensions and level."""
    operators: Mapping[str, Limits] = field(compare=False, repr=False)
    """It lacks the operators that are not here."""
    tuning: Tuning = field(compare=False, repr=False)
    defects: Mapping[str, tuple[str, ...]] = field(compare=False, repr=False)
    """The defects of its compiler, each with the versions that are known to have it."""
    text: str = field(repr=False)
    """Its file, which tells two NPUs of one name apart."""

    @property
    def built_in(self) -> bool:
        return self.source == self.name


def describe(values: Mapping[str, object]) -> str:
    """Write arguments as "mode BILINEAR, scale [4, 2]"."""
    shown = {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}
    return ", ".join(f"{name} {value}" for name, value in shown.items())
