import sys

import pytest

from tests.support import sweeps


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="try every case, and run the sweeps")


def pytest_configure(config):
    sweeps.active = config.getoption("sweep")


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("sweep")) and not sweeps.active:
        pytest.skip(f"run nox -s {marker.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that needs to run a stored version that is newer than the reference model."""
    try:
        return (yield)
    except ValueError as error:
        # The packaging and generator tests run where the reference model cannot be imported.
        running = sys.modules.get("tosagen.backend.reference.versions")
        if running and isinstance(error, running.NotRunnableError):
            from tests.support.versions import too_new_to_run

            if any(f"does not know TOSA {label}," in str(error) for label in too_new_to_run()):
                pytest.skip(str(error))
        raise


@pytest.fixture
def own_backends(monkeypatch):
    """Forget the generated packages that a test imports."""
    from tosagen.tosa.targets import versions

    monkeypatch.setattr(versions, "_backends", versions.backends())


@pytest.fixture(autouse=True)
def seeded():
    """The generator's tests also run where torch is not installed."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
