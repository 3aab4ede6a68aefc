import pytest

from tests.support.programs import require_program
from tests.support.repos import GIT_ENV, Repos


@pytest.fixture(scope="session")
def _template(tmp_path_factory):
    require_program("git")
    return Repos(tmp_path_factory.mktemp("repos")).create()


@pytest.fixture(autouse=True)
def _git_environment(scratch_home, monkeypatch):
    for name, value in GIT_ENV.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def repos(_template, tmp_path):
    return _template.copy(tmp_path / "repos")


@pytest.fixture
def a(repos):
    return repos.a


@pytest.fixture
def b(repos):
    return repos.b
