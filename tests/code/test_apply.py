import os
import shutil

import pytest

from sessync.code import InTheWayError, MissingBaseError, RefusedError, Rules
from sessync.errors import UsageError
from tests.support.repos import carry


def refuses(clone, snapshot, match, error=InTheWayError):
    before = clone.everything()
    with pytest.raises(error, match=match) as caught:
        clone.apply(snapshot)
    assert clone.everything() == before
    return caught.value


def test_work_goes_there_and_back_with_no_cleaning_up(a, b):
    a.git("switch", "--quiet", "--create", "feature/x", "--track", "origin/main")
    a.commit({"unpushed": "1\n"})
    a.write({"README": "staged\n", "notes/new": "new\n"})
    a.git("add", "README")
    a.write({"README": "unstaged\n"})
    (a.top / "docs/guide.md").unlink()
    (a.top / "src/app.py").chmod(0o755)
    (a.top / "link").symlink_to("README")
    applied = carry(a, b)
    assert (applied.branch, applied.removed) == ("feature/x", ("docs/guide.md",))
    assert b.git("status") == a.git("status")
    assert b.git("diff-files", "--name-only", "--", "unpushed") == ""
    assert b.save() is None
    assert b.checkout.has_had(a.checkout.last())
    assert not b.apply(a.checkout.last()).changed
    shutil.rmtree(b.top / "notes")
    for number in range(2):
        b.commit({"README": f"from b {number}\n"})
        newest = b.save()
    assert not a.checkout.has_had(newest)
    a.apply(newest)
    assert a.view() == b.view()
    assert not a.has("notes")
    b.git("fsck", "--no-dangling")


def test_a_newer_snapshot_replaces_one_from_the_middle_of_its_series(a, b):
    taken = []
    for number in range(3):
        a.write({f"new-{number}": ""})
        taken.append(a.save())
    b.apply(taken[0])
    shutil.rmtree(b.state)
    refuses(b, taken[2], "uncommitted work")
    b.apply(taken[2], known=taken)
    refuses(b, taken[1], "uncommitted work")


def test_other_work_is_refused_before_any_download_and_a_worktree_takes_it(repos, a, b):
    a.commit({"unpushed": "1\n"})
    a.write({"README": "from a\n"})
    snapshot = a.save()
    b.write({"mine": "from b\n"})
    b.save()  # It is stored, but the other host never had it.
    error = refuses(b, snapshot, "uncommitted work .* in mine.* --worktree DIR")
    assert (error.exit_code, b.shelf.loads) == (7, 0)
    with pytest.raises(InTheWayError):
        b.checkout.require_replaceable(snapshot)
    with pytest.raises(UsageError, match="isn't empty"):
        b.checkout.apply_to_worktree(snapshot, b.shelf.load, b.top / "src")
    before = b.view()
    applied = b.checkout.apply_to_worktree(snapshot, b.shelf.load, repos.root / "beside")
    assert (applied.branch, b.shelf.loads, b.view()) == ("main-2", 1, before)
    beside = repos.at("beside")
    beside.state = b.state
    assert beside.git("rev-parse", "HEAD") == snapshot.mark.head
    assert beside.git("diff") == a.git("diff")
    beside.write({"README": "from the worktree\n"})
    carry(beside, a)


def test_an_edit_after_the_hand_over_is_refused(a, b):
    a.write({"README": "from a\n"})
    carry(a, b)
    b.write({"README": "from b\n"})
    a.write({"README": "later on a\n"})
    a.save()
    refuses(a, b.save(), "uncommitted work")


def test_unpushed_commits_are_refused_on_the_branch_and_kept_on_another(a, b):
    mine = b.commit({"mine": "1\n"})
    a.write({"README": "from a\n"})
    refuses(b, a.save(), "main has 1 unpushed commit")
    a.git("switch", "--quiet", "--create", "feature")
    carry(a, b)
    assert b.git("rev-parse", "main") == mine


def test_a_commit_on_a_detached_head_is_not_left_behind(a, b):
    b.git("switch", "--quiet", "--detach")
    b.commit({"mine": "1\n"})
    refuses(b, a.save(), "detached HEAD has 1 commit")


def test_a_commit_that_the_other_host_amended_stays_reachable(a, b):
    old = a.commit({"work": "1\n"})
    carry(a, b)
    b.git("commit", "--quiet", "--amend", "--message", "better")
    before = a.everything()
    applied = carry(b, a)
    assert f"refs/sessync/kept/{old[:12]}" in applied.notes[0]
    assert old in a.git("rev-list", "--all")
    a.checkout.undo()
    assert a.everything() == before


def test_a_branch_that_is_ahead_by_pushed_commits_moves_back_and_says_so(a, b):
    ahead = b.commit({"pushed": "1\n"})
    b.git("push", "--quiet")
    a.write({"README": "from a\n"})
    assert f"kept as refs/sessync/kept/{ahead[:12]}" in carry(a, b).notes[0]


def test_a_branch_in_another_worktree_or_in_the_way_is_refused(repos, a, b):
    a.git("switch", "--quiet", "--create", "feature")
    snapshot = a.save()
    b.git("branch", "feature/old")
    refuses(b, snapshot, "can't be made beside feature/old")
    b.git("branch", "--delete", "feature/old")
    b.git("worktree", "add", "--quiet", "-b", "feature", repos.root / "other")
    refuses(b, snapshot, "checked out in another worktree")


def test_the_code_of_an_unrelated_repository_is_refused(repos, b):
    stranger = repos.init("stranger")
    stranger.commit({"other": ""})
    refuses(b, stranger.save(), "no history in common")


@pytest.mark.parametrize(
    ("theirs", "mine"),
    [("x.log", "x.log"), ("build", "build/deep/out"), ("x.log/file", "x.log"), (".env", ".env")],
)
def test_an_ignored_or_secret_file_in_the_way_is_refused(a, b, theirs, mine):
    a.write({theirs: "from a\n"})
    a.git("add", "--force", theirs)
    b.write({mine: "precious\n"})
    refuses(b, a.save(), f"{mine} is in the way")


def test_files_that_stay_behind_are_no_obstacle_and_are_untouched(a, b):
    a.git("rm", "--quiet", "-r", "docs")
    a.write({"same.log": "same\n"})
    a.git("add", "--force", "same.log")
    mine = {".env": "mine\n", "docs/x.log": "mine\n", "same.log": "same\n"}
    b.write(mine)
    before = {name: (b.top / name).stat().st_ctime_ns for name in mine}
    b.apply(a.save())
    assert {name: (b.top / name).stat().st_ctime_ns for name in mine} == before
    assert not b.has("docs/guide.md")


def test_a_file_that_the_other_host_now_leaves_out_is_not_removed(a, b):
    a.write({"notes.txt": "notes\n", "out/data": "data\n", "grows": "small\n"})
    carry(a, b)
    b.rules = Rules(max_file_bytes=100)
    b.write({".gitignore": "notes.txt\nout/\nREADME\n", "grows": "x" * 101})
    b.git("rm", "--quiet", "--cached", "README")
    applied = a.apply(b.save())
    assert applied.removed == ()
    assert "README, grows, notes.txt and 1 more" in applied.notes[0]
    assert a.read("grows") == "small\n"
    b.write({"src/app.py": "more\n"})
    assert a.apply(b.save()).written == ("src/app.py",)


def test_a_change_that_no_snapshot_holds_is_not_replaced(a, b):
    a.rules = Rules(max_file_bytes=100)
    a.write({"README": "x" * 101, "big": "y" * 101})
    a.git("add", "big")
    (a.top / "big").unlink()
    b.apply(a.save())
    b.write({"README": "from b\n"})
    refuses(a, b.save(), "README is in the way")
    b.git("restore", "README")
    b.write({"big/file": "from b\n"})
    b.git("add", "big")
    refuses(a, b.save(), "No snapshot holds what is staged for big")


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_is_told_to_overlook_is_named_and_not_replaced(a, b, flag):
    b.git("update-index", flag, "README")
    b.write({"README": "my settings\n"})
    assert b.save().left_out["unwatched"].first == ("README",)
    a.write({"README": "from a\n"})
    snapshot = a.save()
    refuses(b, snapshot, "README is in the way")
    b.write({"README": "read me\n"})
    b.apply(snapshot)
    assert b.view() == a.view()


def test_a_private_file_stays_private_and_the_current_folder_stays(a, b, monkeypatch):
    a.write({"README": "from a\n"})
    a.git("rm", "--quiet", "-r", "docs")
    (b.top / "README").chmod(0o600)
    monkeypatch.chdir(b.top / "docs")
    carry(a, b)
    assert (b.top / "README").stat().st_mode & 0o777 == 0o600
    assert os.listdir() == []


def test_modes_do_not_count_on_a_disk_that_holds_none(a, b):
    a.write({"new": "from a\n"})
    b.git("config", "core.fileMode", "false")
    before = b.everything()
    carry(a, b)
    (b.top / "new").chmod(0o777)
    b.checkout.undo()
    assert b.everything() == before


def test_names_that_a_disk_would_confuse_are_refused(a, b):
    a.git("mv", "README", "ReadMe")
    b.git("config", "core.ignoreCase", "true")
    refuses(b, a.save(), "can't tell README from ReadMe")


def test_a_running_git_command_is_not_disturbed(a, b):
    a.write({"README": "from a\n"})
    (b.top / ".git/index.lock").touch()
    refuses(b, a.save(), "Git is at work", RefusedError)
    assert b.checkout.undoable() is None


def test_a_missing_base_is_fetched(a, b):
    a.commit({"pushed": "1\n"})
    a.git("push", "--quiet")
    a.commit({"unpushed": "1\n"})
    carry(a, b)
    assert b.git("status") == a.git("status")


def test_a_base_that_was_force_pushed_away_is_named_and_the_remedy_works(repos, a, b):
    base = a.commit({"pushed": "1\n"})
    a.git("push", "--quiet")
    a.write({"README": "from a\n"})
    snapshot = a.save()
    b.git("push", "--quiet", "--force")
    repos.at("origin.git").git("gc", "--quiet", "--prune=now")
    refuses(b, snapshot, f"builds on commit {base}.*git fetch --prune", MissingBaseError)
    a.git("fetch", "--quiet", "--prune")
    carry(a, b)


def test_fetching_never_prompts(a, b, tmp_path, monkeypatch):
    a.commit({"pushed": "1\n"})
    a.git("push", "--quiet")
    ssh = tmp_path / "ssh"
    ssh.write_text(
        '#!/bin/sh\n(: </dev/tty) 2>/dev/null && tty=yes\necho "fatal: tty=$tty'
        ' askpass=$SSH_ASKPASS_REQUIRE prompt=$GIT_TERMINAL_PROMPT" >&2\nexit 1\n'
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("GIT_SSH_COMMAND", str(ssh))
    b.git("remote", "set-url", "origin", "ssh://localhost/app")
    refuses(b, a.save(), "tty= askpass=never prompt=0", MissingBaseError)


def test_a_diff_changes_nothing_and_is_safe_to_print(a, b):
    a.commit({"unpushed": "1\n"})
    a.write({"README": "\x1b[2Jfrom a\n", "new": "new\n"})
    snapshot = a.save()
    b.write({"mine": "from b\n"})
    before = b.everything(), b.git("count-objects")
    lines = list(b.checkout.diff(snapshot, b.shelf.load))
    assert {"+from a", "+new", "+1", "-from b"} <= set(lines)
    own = list(b.checkout.diff(snapshot, b.shelf.load, own=True, stat=True))
    assert [line.split()[0] for line in own] == ["README", "new", "2"]
    assert (b.everything(), b.git("count-objects")) == before
