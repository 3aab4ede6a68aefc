import contextlib
import sys

import pytest

from sessync.code import git, watch
from sessync.system import folder_events
from tests.support.wait import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


@pytest.fixture
def watching(a):
    a.write({"build/out": ""})
    with contextlib.closing(a.checkout.watch()) as made:
        yield made


@pytest.fixture
def asks_git(watching, monkeypatch):
    """Whether the next check runs git. It must find no change."""

    def check():
        calls, run = [], git.Git.run
        with monkeypatch.context() as patch:
            patch.setattr(git.Git, "run", lambda *a, **k: calls.append(a) or run(*a, **k))
            assert not watching.has_changed()
        return bool(calls)

    return check


def settle(clone, watching):
    def is_saved():
        clone.save()
        return not watching.has_changed()

    wait_until(is_saved)


def test_an_idle_checkout_runs_no_git_and_each_change_is_noticed(a, watching, asks_git):
    settle(a, watching)
    a.write({"build/out": "ignored"})
    assert not asks_git()
    (a.top / "new/deep").mkdir(parents=True)
    assert asks_git()
    for change in (
        lambda: a.write({"new/deep/file": ""}),
        lambda: a.git("update-ref", "-d", "refs/remotes/origin/main"),
        lambda: a.write({".gitignore": ""}),
        lambda: a.write({"build/out": "no longer ignored"}),
    ):
        assert not asks_git()
        change()
        assert watching.has_changed()
        assert watching.has_changed()
        settle(a, watching)


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (folder_events, "_LOCAL_DISKS", ()),
        (folder_events, "_SHARE_OF_WATCHES", 1 << 40),
        (watch, "LOOK_ANYWAY_SECONDS", 0),
    ],
    ids=["network disk", "too many folders", "a long quiet"],
)
def test_git_is_asked_where_events_are_not_enough(
    a, watching, asks_git, monkeypatch, module, name, value
):
    monkeypatch.setattr(module, name, value)
    settle(a, watching)
    assert asks_git()
