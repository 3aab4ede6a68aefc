import shutil
from dataclasses import replace

import pytest

from sessync.claude.folders import folder_name
from sessync.errors import SessyncError
from sessync.ops.ref_job import RefJob
from sessync.ops.status import read_status
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.binding import bindings, fact_of
from sessync.sync.pull.follow import Follower
from sessync.sync.push.flush import flush
from sessync.system.files import generation_of
from tests.support.machine import Machine

NOTES = {"MEMORY.md": "one\ntwo\nthree\n", "style.md": "tabs\n"}


def folder(peer):
    return peer.settings.claude_dir / "projects" / folder_name(str(peer.project)) / "memory"


def write(peer, files):
    for name, text in files.items():
        (folder(peer) / name).parent.mkdir(parents=True, exist_ok=True)
        (folder(peer) / name).write_text(text)


def read(peer):
    files = (path for path in folder(peer).rglob("*") if path.is_file())
    return {str(path.relative_to(folder(peer))): path.read_text() for path in files}


def settle(*peers):
    for peer in peers:
        flush(peer.host).raise_failure("sent")
    for peer in peers:
        Follower(peer.host).poll()


@pytest.fixture
def a(world):
    a = world.host("a")
    a.ask("hello")
    write(a, NOTES)
    settle(a)
    return a


@pytest.fixture
def b(world, a):
    b = world.host("b")
    b.restore()
    return b


def test_memory_comes_with_a_restored_session(b):
    assert read(b) == NOTES
    assert (folder(b) / "MEMORY.md").stat().st_mode & 0o777 == 0o600


def test_a_project_first_used_here_gets_the_memory_of_its_old_sessions(world, a):
    world.time += 30 * 86400
    b = world.host("b")
    follower = Follower(b.host)
    follower.poll()
    b.ask("new here", session="other")
    flush(b.host)
    follower.poll()
    assert read(b) == NOTES


def test_edits_on_both_hosts_merge_and_then_nothing_more_is_written(world, a, b):
    write(a, {"MEMORY.md": "ONE\ntwo\nthree\n", "a.md": "a"})
    write(b, {"MEMORY.md": "one\ntwo\nTHREE\n", "b.md": "b"})
    settle(a, b)
    expected = {**NOTES, "MEMORY.md": "ONE\ntwo\nTHREE\n", "a.md": "a", "b.md": "b"}
    assert read(a) == read(b) == expected

    objects = set(world.backend.objects)
    settle(a, b)
    assert set(world.backend.objects) == objects
    assert read_status(a.host).warnings == []


def test_a_conflict_keeps_both_lines_and_is_reported_until_the_next_edit(a, b):
    write(a, {"style.md": "spaces\n"})
    write(b, {"style.md": "both\n"})
    settle(a, b)
    assert read(a) == read(b)
    assert sorted(read(a)["style.md"].split()) == ["both", "spaces"]
    assert "style.md" in read_status(a.host).warnings[0]

    write(a, {"style.md": "spaces\n"})
    settle(a, b)
    assert read(b)["style.md"] == "spaces\n"
    assert read_status(a.host).warnings == []


def test_deleted_files_are_deleted_elsewhere_down_to_the_last(a, b):
    for name in NOTES:
        (folder(a) / name).unlink()
        settle(a, b)
        assert name not in read(b)
    assert read(a) == {}


def test_an_edit_beats_a_delete(a, b):
    (folder(a) / "style.md").unlink()
    write(b, {"style.md": "edited"})
    settle(a, b)
    assert read(a) == read(b) == {**NOTES, "style.md": "edited"}


def test_a_missing_folder_deletes_nothing_and_only_a_restore_brings_it_back(a, b):
    shutil.rmtree(folder(a))
    write(b, {"b.md": "b"})
    settle(a, b)
    assert read(b) == {**NOTES, "b.md": "b"}
    assert not folder(a).exists()
    a.restore()
    assert read(a) == read(b)


@pytest.mark.parametrize("new", [{}, {"new.md": "new"}, {"style.md": "tabs\n"}])
def test_a_folder_that_is_made_again_deletes_nothing(a, b, new):
    shutil.rmtree(folder(a))
    if "style.md" in new:
        settle(a)
    folder(a).mkdir()
    write(a, new)
    settle(a, b)
    assert read(a) == read(b) == {**NOTES, **new}


@pytest.mark.parametrize("keeps_inode", [False, True])
def test_a_folder_that_is_made_again_with_the_same_names_loses_no_line(a, b, keeps_inode):
    folder(a).rename(folder(a).with_name("old"))
    folder(a).mkdir()
    if keeps_inode:  # As on ext4, where only the generation may differ.
        ((name, binding),) = bindings(a.host).items()
        binding.inode, binding.generation = folder(a).stat().st_ino, generation_of(folder(a)) + 1
        a.host.db.set_fact(fact_of(name), binding)
    write(a, dict.fromkeys(NOTES, "begun anew\n"))

    settle(a, b)

    assert read(a) == read(b)
    for name, text in NOTES.items():
        assert set(read(b)[name].splitlines()) == {*text.splitlines(), "begun anew"}


def test_a_file_and_a_folder_can_take_each_others_name(a, b):
    (folder(a) / "style.md").unlink()
    write(a, {"style.md/python.md": "ruff"})
    settle(a, b)
    assert read(b) == read(a)
    shutil.rmtree(folder(a) / "style.md")
    write(a, NOTES)
    settle(a, b)
    assert read(b) == NOTES


def test_a_stale_copy_with_no_state_undoes_nothing(a, b):
    (folder(a) / "style.md").unlink()
    write(a, {"MEMORY.md": "newer\n"})
    settle(a)
    b.lose_state()
    b.restore()
    settle(b, a)
    assert read(a) == read(b) == {"MEMORY.md": "newer\n"}


def test_an_edit_made_during_a_pull_is_kept_and_merged(world, a, b):
    write(a, {"a.md": "a"})
    settle(a)
    with world.fault(1, lambda: write(b, {"style.md": "late"})):
        memory.pull(b.host, folder(b).parent.name)
    settle(b, a)
    assert read(a) == read(b) == {**NOTES, "a.md": "a", "style.md": "late"}


def test_an_emptied_store_gets_the_memory_again(world, a):
    world.backend.objects.clear()
    settle(a)
    c = world.host("c")
    c.restore()
    assert read(c) == NOTES


def test_a_project_that_is_excluded_later_uploads_no_memory_when_following(world, a, b):
    b.restart()
    b.settings = replace(b.settings, exclude=(str(b.project),))
    write(b, {"private.md": "secret"})
    write(a, {"a.md": "a"})
    settle(a, b)
    settle(a, b)
    assert "private.md" not in read(a)
    assert read(b)["private.md"] == "secret"


def test_a_laptop_that_continues_a_refs_session_shares_no_memory_with_the_ref(world):
    def job(runner):
        run = RefJob(runner.host, "pr-1", str(runner.project))
        run.start()
        runner.ask(f"on {runner.name}")
        write(runner, {"ci.md": "ci"})
        run.finish()
        return read(runner)

    job(world.host("first"))
    laptop = world.host("laptop")
    write(laptop, NOTES)
    laptop.restore()
    laptop.ask("on the laptop")
    settle(laptop)
    assert read(laptop) == NOTES
    assert job(world.host("second")) == {"ci.md": "ci"}


def test_memory_lives_under_the_main_git_root(world, tmp_path):
    git = Machine(tmp_path / "git").git
    a, b = world.host("a", "repo"), world.host("b", "code/clone")
    for peer in (a, b):
        git("init", cwd=peer.project)
        git("remote", "add", "origin", "git@example.com:team/app.git", cwd=peer.project)
        git("commit", "--allow-empty", "--message=Start", cwd=peer.project)
    write(a, NOTES)
    memory_of_b = folder(b)
    git("worktree", "add", "../tree", cwd=a.project)
    a.project, b.project = a.project.with_name("tree") / "lib", b.project / "lib"
    for peer in (a, b):
        peer.project.mkdir()
    a.ask("in a worktree's subdirectory")
    settle(a)
    b.restore()
    assert (memory_of_b / "style.md").read_text() == NOTES["style.md"]
    assert not folder(b).exists()


def test_oversized_memory_fails_the_flush_and_not_a_restore(a):
    write(a, {"dump.bin": "x" * (20 << 20)})
    with pytest.raises(SessyncError, match="over the limit"):
        settle(a)
    assert any("over the limit" in warning for warning in a.restore().warnings)


def test_a_symlinked_folder_is_left_alone_with_a_warning(world, a, tmp_path):
    b = world.host("b")
    (tmp_path / "notes").mkdir()
    folder(b).parent.mkdir(parents=True)
    folder(b).symlink_to(tmp_path / "notes")
    assert any("symlink" in warning for warning in b.restore().warnings)
    assert b.said() == ["hello"]
    assert not any((tmp_path / "notes").iterdir())


def test_followers_hear_of_an_edit_whose_reply_was_lost(world, a, b):
    settle(b)
    write(a, {"style.md": "spaces\n"})
    with world.failing_commit(1, lands=True):
        assert flush(a.host).failed
    settle(a, b)
    assert read(b)["style.md"] == "spaces\n"


def test_one_projects_success_does_not_clear_anothers_failure(world, a, monkeypatch):
    write(a, {"big.md": "x" * (9 << 20)})
    assert flush(a.host).failed
    a.project = a.settings.home / "other"
    a.project.mkdir()
    a.ask("elsewhere", session="other")
    write(a, NOTES)
    with monkeypatch.context() as patch:  # Or the failure might be recorded again afterwards.
        patch.setattr(memory, "changed", lambda *_, **__: [folder_name(str(a.project))])
        assert flush(a.host).sent_memory == 1
    (failure,) = read_status(a.host).failing.values()
    assert "over the limit" in failure.message

    b = world.host("b", "other")
    b.ask("here too", session="third")
    write(b, {"more.md": "more\n"})
    settle(b)
    Follower(a.host).poll()
    assert "more.md" in read(a)
    assert list(read_status(a.host).failing.values()) == [failure]


def test_a_note_written_while_refs_are_switched_stays_with_the_old_ref(world, monkeypatch):
    runner, listed = world.host("runner"), world.backend.list

    def start(peer, ref):
        run = RefJob(peer.host, ref, str(peer.project))
        run.start()
        return run

    def write_late(prefix, **options):
        if prefix.startswith("memory/"):
            monkeypatch.undo()
            write(runner, {"late.md": "late\n"})
        return listed(prefix, **options)

    first = start(runner, "pr-1")
    runner.ask("one")
    write(runner, {"private.md": "of pr-1\n"})
    first.finish()
    monkeypatch.setattr(world.backend, "list", write_late)
    start(runner, "pr-2")

    for ref, notes in {"pr-2": set(), "pr-1": {"private.md", "late.md"}}.items():
        start(fresh := world.host(ref), ref)
        assert read(fresh).keys() == notes
