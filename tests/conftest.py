import os
import signal

import pytest

from support import is_sanitized, python_with

pytest.register_assert_rewrite("trees", "operations")
pytest_plugins = ["stores"]


@pytest.fixture(autouse=True)
def no_personal_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def source(tmp_path):
    """A path that does not exist yet, like `image`. A module may define either in its own way."""
    return tmp_path / "source"


@pytest.fixture
def image(tmp_path):
    return tmp_path / "source.sqfs"


@pytest.fixture(params=["old", "current", *(name for name in ("oldest", "newest")
                                            if f"{name.upper()}_PYTHON" in os.environ)])
def python(request):
    """Runs a test once with each PyTorch. scripts/test-frameworks adds two."""
    return python_with(request.param)


def pytest_configure():
    # A run in the background or under nohup ignores these, and so would the programs under test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    forbid_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    forbid_skip_in_ci((yield).get_result())


def forbid_skip_in_ci(report):
    """There every tool is installed. The sanitized run only repeats tests."""
    if report.skipped and os.environ.get("CI") and not is_sanitized():
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"
