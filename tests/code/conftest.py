import pytest

from tests.support.programs import require_program
from tests.support.repos import GIT_ENV, Repos
from tests.support.scenes import say
from tests.support.workload import Conversation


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


@pytest.fixture
def handed_over(machines, a, b):
    """Two machines and a session's id. The first has saved an edit, and the second saves none."""
    one, two = machines("one", env={"SESSYNC_CODE": "1"}), machines("two")
    talk = say(one, Conversation(str(a.top), 0), "hello")
    a.write({"README": "from one\n", ".env": "TOKEN=1\n"})
    told = one.sessync("sync", talk.id).stderr
    assert "the code of 1 checkout" in told
    assert "Left out (may hold a secret): .env" in told
    return one, two, talk.id
