import gc
import os

# Test files run side by side, so each takes one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Otherwise each subprocess compiles the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import pytest
from hypothesis import settings
from support.commands import App
from support.parser_cache import install_parser_cache

# At the default of 700, collections take a tenth of the time of importing torch and Lightning.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # xdist would start the files with the fewest tests last. Those of tests/apps are the slowest, and would
    # leave the other workers idle.
    config.option.loadscopereorder = False


@pytest.fixture(scope="session", autouse=True)
def cache_parsers():
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_parser_cache(monkeypatch)
        yield


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def train(tmp_path):
    return App("train", tmp_path)


@pytest.fixture
def recall(tmp_path, cache_dir):
    return App("recall", tmp_path, f"cache_dir={cache_dir}")
