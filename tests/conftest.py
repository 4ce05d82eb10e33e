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
