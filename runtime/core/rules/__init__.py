"""Output shapes and `ERROR_IF` conditions: what the XML lacks, written once for all versions."""

from tosagen.core.rules.base import RULES, Call

__all__ = ["RULES", "Call"]
