import inspect
from pathlib import Path

import pytest

from support import python_with

pytest.register_assert_rewrite("trees")
pytest_plugins = ["stores"]


@pytest.fixture(autouse=True)
def no_personal_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture(params=["old", "current"])
def python(request):
    """Runs a test once with each PyTorch."""
    return python_with(request.param)


def pages_reclaimed():
    counters = (line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return sum(int(count) for name, count in counters if name.startswith("pgsteal_"))


def pytest_configure(config):
    config.addinivalue_line("markers", "keeps_pages: counts on the page cache to keep its pages")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Some machines reclaim page cache unasked. A test that this has spoilt is tried again."""
    if not pyfuncitem.get_closest_marker("keeps_pages"):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    for tries_left in reversed(range(5)):
        before = pages_reclaimed()
        try:
            pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
            return True
        except AssertionError:
            if not tries_left or pages_reclaimed() == before:
                raise
