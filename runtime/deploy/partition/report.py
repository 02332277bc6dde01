"""What a partitioner delegated, and what it left on the CPU."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from tosagen.deploy.ethos_u.costs import Costs
from tosagen.errors import counted, listing
from tosagen.lowering.walk.report import Problem
from tosagen.pytorch.program import Program


@dataclass(frozen=True)
class PartitionReport:
    spec: str
    partitions: tuple[Program, ...] = ()
    """In the order in which they run."""
    on_cpu: tuple[Problem, ...] = ()
    costs: Costs | None = None

    def as_dict(self) -> dict[str, object]:
        return {
            "spec": self.spec,
            "partitions": [dict(each.operator_counts.most_common()) for each in self.partitions],
            "on_cpu": [asdict(problem) for problem in self.on_cpu],
        }

    def __str__(self) -> str:
        operators = sum(program.operator_counts.total() for program in self.partitions)
        heading = (
            f"{counted(len(self.partitions), 'partition')} for {self.spec}, with"
            f" {counted(operators, 'operator')}; {counted(len(self.on_cpu), 'node')} on the CPU."
        )
        return listing(heading, ((each.place, each.reason) for each in self.on_cpu))
