"""Pausing the cycle collector leaves it as the user had it."""

import gc

import pytest

from tosagen.garbage_collection import collector_paused


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_restored_after_an_error(enabled):
    if not enabled:
        gc.disable()
    try:
        with pytest.raises(KeyError), collector_paused():
            assert not gc.isenabled()
            raise KeyError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
