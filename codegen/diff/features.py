"""Compares what two specifications ask of a target, across renamed and removed profiles."""

from collections.abc import Iterable

from tosagen.codegen.model import Requirement, Spec
from tosagen.codegen.reading.supplement import supplement


class Features:
    """A profile's renaming or removal is one change, and not another in every row that names it."""

    def __init__(self, old: Spec, new: Spec) -> None:
        gone = set(old.profiles) - set(new.profiles)
        fresh = set(new.profiles) - set(old.profiles)
        pairs = [*supplement().renamed_profiles.items()]
        pairs += [(after, before) for before, after in pairs]
        self.renamed = {
            before: after for before, after in pairs if before in gone and after in fresh
        }
        self.removed = gone - set(self.renamed)
        self.added = fresh - set(self.renamed.values())
        self._extended = {each.name: self.translate(each.profiles) for each in old.extensions}

    def translate(self, names: Iterable[str]) -> tuple[str, ...]:
        """Give the old specification's names as the new one has them."""
        return tuple(sorted(self.renamed.get(n, n) for n in names if n not in self.removed))

    def translate_needs(self, needs: Requirement) -> Requirement:
        kept = (each for each in needs if self.removed.isdisjoint(each))
        return tuple(sorted(map(self.translate, kept)))

    def still_met(self, before: Requirement, after: Requirement) -> bool:
        """Whether every target that met `before` meets `after`."""
        return all(
            any(target.issuperset(alternative) for alternative in after)
            for names in before
            for target in self._least_targets(names)
        )

    def _least_targets(self, names: tuple[str, ...]) -> list[set[str]]:
        """A target that has an extension also has one of the profiles that it extends."""
        targets = [set(names)]
        for name in names:
            if profiles := self._extended.get(name):
                grown = {frozenset({*target, each}) for target in targets for each in profiles}
                targets = list(map(set, grown))
        return targets


def describe(needs: Requirement) -> str:
    return " or ".join(" + ".join(alternative) for alternative in needs) or "a removed profile"
