import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """The tests use a cache of their own, and none of the user's settings."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in [name for name in os.environ if name.startswith("STENCILGEN_")]:
            patch.delenv(variable)
        patch.setenv("STENCILGEN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("STENCILGEN_LOGGING", "WARNING")
        yield
