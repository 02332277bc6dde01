"""Arm's files, which lie beside the checkout and are not part of it."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
ARM_FILES = Path(os.environ.get("TOSAGEN_ARM_FILES", REPOSITORY.parent / "shared" / "tosa-spec"))


def arm_file(name):
    """Give the path of one of Arm's files, or skip the test."""
    path = ARM_FILES / name
    if not path.exists():
        pytest.skip(f"Arm's {name} is absent: set TOSAGEN_ARM_FILES to the folder that holds it")
    return path
