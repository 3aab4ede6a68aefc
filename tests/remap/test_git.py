import codecs
import shutil

import pytest

from sessync.remap.git import find_checkout, normalise_remote
from tests.cases.local_host import REMOTE
from tests.support.machine import Machine

SPELLINGS = {
    "github.com/team/app": [
        "git@github.com:team/app.git",
        "github.com:team/app",
        "ssh://git@github.com:22/team/app.git",
        "ssh://git@ssh.github.com:443/team/app.git",
        "git+ssh://git@github.com/team/app",
        "git://github.com/team/app.git/",
        " HTTPS://GitHub.com/Team/App.GIT\r\n",
        "https://secret@github.com/team/app",
        "https://dev:secret@github.com:8443/team/app.git",
        "https://dev@corp.example:se/c@ret@github.com/team/app",
        "https://github.com/team/app.git?token=secret",
        "persistent-https://dev:secret@github.com/team/app",
        "https::https://dev:secret@github.com/team/app",
    ],
    "dev.azure.com/org/project/_git/app": [
        "git@ssh.dev.azure.com:v3/org/project/app",
        "https://org@dev.azure.com/org/project/_git/app",
    ],
    "git.example/team/app": [
        "ssh://git@git.example:7999/team/app.git",
        "https://git.example/scm/team/app.git",
    ],
    "[::1]/app": ["ssh://git@[::1]:22/app", "git@[::1]:app.git"],
    "/srv/me@corp/App": ["/srv/me@corp/App.git/"],
    "/srv/App": ["/srv/App/.git", "file:///srv/App.git"],
}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(("expected", "spellings"), SPELLINGS.items(), ids=SPELLINGS)
def test_spellings_of_a_remote_are_equal_and_hold_no_credentials(expected, spellings):
    assert [normalise_remote(url) for url in spellings] == [expected] * len(spellings)


def facts(directory):
    checkout = find_checkout(directory)
    return checkout.top, checkout.main_root, checkout.remotes, checkout.branch, checkout.head


def test_it_reads_what_git_would_say(machine):
    top = machine.project("app", REMOTE)
    machine.git("remote", "add", "aaa", "../upstream", cwd=top)
    head = machine.git("rev-parse", "HEAD", cwd=top)
    remotes = ("example.com/team/app", str(machine.home / "upstream"))
    assert facts(machine.project("app/a/b")) == (top, top, remotes, "main", head)

    worktree = machine.home / "tree"
    machine.git("worktree", "add", "-b", "fix/it", worktree, cwd=top)
    machine.git("pack-refs", "--all", cwd=top)
    assert facts(worktree) == (worktree, top, remotes, "fix/it", head)

    machine.git("switch", "--detach", cwd=top)
    assert facts(top) == (top, top, remotes, "", head)


def test_a_config_edited_by_hand_gives_the_same_remote(machine):
    top = machine.project("app", REMOTE)
    lines = [
        '[Remote "origin"]',
        "  # moved, see [1]",
        "  pushurl = git@example.com:no/push",
        f"  URL={REMOTE} ; the main one",
        "  url = git@example.com:no/mirror",
        '[submodule "lib"]',
        "  url = git@example.com:no/submodule",
    ]
    (top / ".git/config").write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    assert find_checkout(top).remotes == ("example.com/team/app",)


def test_a_missing_directory_is_in_no_checkout(machine):
    assert find_checkout(machine.project("app", REMOTE) / "gone") is None
    assert find_checkout("") is None


def test_a_stamp_stays_with_a_clone_and_its_worktrees_and_no_copy_has_it(machine):
    top = machine.project("app", REMOTE)
    stamp = find_checkout(top).stamp
    moved = top.rename(top.with_name("moved"))
    machine.git("worktree", "add", "../tree", cwd=moved)
    assert find_checkout(moved).stamp == find_checkout(top.with_name("tree")).stamp == stamp
    assert find_checkout(shutil.copytree(moved, top)).stamp not in ("", stamp)
