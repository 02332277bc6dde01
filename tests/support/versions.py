"""The versions on offer, so that no test lists them and a new one is tested at once."""

from tosagen.generated.versions import VERSIONS as STORED
from tosagen.tosa.targets import arm_tools
from tosagen.tosa.targets.versions import backends

VERSIONS = list(backends())


def too_new_to_run():
    """The labels of the stored versions that the installed reference model does not know yet."""
    return [facts.label for facts in STORED if facts.version > arm_tools.newest()]


def every_version(*parts):
    """Give a spec string for each version.

    "float" and "integer" stand for its profile of that kind. Other parts, such as "int16", are left
    out where the version lacks them.
    """
    specs = []
    for backend in backends().values():
        facts = backend.facts
        profiles = {
            "float": next(name for name, kind in facts.profiles.items() if kind.floating),
            "integer": next(name for name, kind in facts.profiles.items() if not kind.floating),
        }
        known = {*facts.profiles, *facts.extensions, *facts.levels}
        named = [profiles.get(part, part) for part in parts]
        specs.append("+".join([f"TOSA-{facts.label}", *(n for n in named if n in known)]))
    return specs


FLOAT_SPECS = every_version("float")
INTEGER_SPECS = every_version("integer")
MIXED_SPECS = every_version("INT", "float")
"""With both kinds of arithmetic. The float profile of 0.80 has integers too."""
