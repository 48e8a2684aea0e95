import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """The folder of outside files (rig, real kits, other people's logs) named by RUNGKIT_CORPUS."""
    if not os.environ.get("RUNGKIT_CORPUS"):
        pytest.skip("RUNGKIT_CORPUS is not set")
    return Path(os.environ["RUNGKIT_CORPUS"]).resolve()
