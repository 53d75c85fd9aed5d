import os

import pytest
from helpers import SHARED_DATA
from hypothesis import HealthCheck, settings

from batchbrew.simulate import Cohort

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("BATCHBREW_TEST_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_overhead():
    """Tiny memory limits then force spilling and are not refused, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHBREW_PROCESS_MB", "0")
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data files are not here")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cohort():
    return Cohort(n_runs=4, n_spectra=1500, matches_per_spectrum=2, n_features=6, n_peptides=1500)


@pytest.fixture(scope="session")
def pins(cohort, tmp_path_factory):
    return cohort.write_pins(tmp_path_factory.mktemp("pins"))


@pytest.fixture(scope="session")
def matches(cohort):
    return cohort.table().drop("is_correct", "psm_id")
