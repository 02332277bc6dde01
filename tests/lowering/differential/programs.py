"""A small PyTorch program held as lines of source, so that it can be printed and cut down."""

import copy
import re
from dataclasses import dataclass, replace
from functools import cache
from math import inf

import torch
import torch.nn.functional as F
from torch import nn

_GLOBALS = {"torch": torch, "F": F, "inf": inf}
_NAME = re.compile(r"\b(?:x|v|mask|part)\d+\b")


@dataclass(frozen=True)
class Step:
    """Statements that set the variable `target`."""

    target: str
    code: str
    terms: int = 1
    """The length of its longest sum, if that is long."""

    @property
    def reads(self):
        return set(_NAME.findall(self.code)) - {self.target}

    def run(self, variables):
        exec(_compiled(self.code), _GLOBALS, variables)


@cache
def _compiled(code):
    return compile(code, "<step>", "exec")


@dataclass(frozen=True)
class RandomProgram:
    """`inputs` holds each input's value in every call. `parts` are submodules and buffers."""

    seed: int
    inputs: dict[str, list[torch.Tensor]]
    parts: dict[str, nn.Module | torch.Tensor]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]

    def module(self):
        """A new module, with its buffers at their first values."""
        return _Module(self).eval()

    def samples(self):
        """New copies of the inputs, as a tuple for each call."""
        return [tuple(x.clone() for x in call) for call in zip(*self.inputs.values(), strict=True)]

    def export(self):
        return torch.export.export(self.module(), self.samples()[0])

    def without_unused(self):
        """The same program, less the inputs and parts that no step reads."""
        used = set(self.outputs).union(*(step.reads for step in self.steps))
        inputs = {name: calls for name, calls in self.inputs.items() if name in used}
        return replace(
            self, inputs=inputs, parts={n: p for n, p in self.parts.items() if n in used}
        )

    def __str__(self):
        lines = [f"# {name}: {_describe(torch.stack(x), 1)}" for name, x in self.inputs.items()]
        lines += [f"# self.{name}: {_describe(part)}" for name, part in self.parts.items()]
        lines += [step.code for step in self.steps]
        return "\n".join([*lines, f"return {', '.join(self.outputs)}"])


def _describe(part, skipped=0):
    if isinstance(part, nn.Module):
        return " ".join(str(part).split())
    kind, values = str(part.dtype).removeprefix("torch."), part.double()
    return f"{kind}{list(part.shape[skipped:])} from {values.min():.4g} to {values.max():.4g}"


class _Module(nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program
        for name, part in copy.deepcopy(program.parts).items():
            (self.add_module if isinstance(part, nn.Module) else self.register_buffer)(name, part)

    def forward(self, *inputs, after=None):
        """`after(name, variables)` is called once an input, a step's result or state is set."""
        variables = {"self": self, **dict(zip(self.program.inputs, inputs, strict=True))}
        for name in self.program.inputs if after else ():
            after(name, variables)
        for step in self.program.steps:
            versions = {name: x._version for name, x in self._buffers.items()} if after else {}
            step.run(variables)
            if after:
                after(step.target, variables)
            for name, version in versions.items():
                if self._buffers[name]._version != version:
                    after(name, self._buffers)
        return tuple(variables[name] for name in self.program.outputs)
