"""A ref can be listed and ended, and what was deleted with it stays deleted."""

import json
import shutil

import pytest

from sessync.errors import NoSuchSessionError, StoreUnavailableError
from sessync.ops import refs
from sessync.ops.check import check
from sessync.ops.delete import delete, inactive, prune
from sessync.ops.ref_job import RefJob
from sessync.ops.selection import select
from sessync.store.refs import move_ref, read_ref
from sessync.sync.find import Query, list_sessions
from sessync.sync.push.flush import flush
from tests.support.scenes import heard, start_session
from tests.support.world import SESSION, find

SECOND, THIRD = SESSION[:-1] + "2", SESSION[:-1] + "3"


def memory(peer):
    return peer.path().parent / "memory/MEMORY.md"


def start(peer, ref="pr-1", **options):
    job = RefJob(peer.host, ref, str(peer.project))
    job.start(**options)
    return job


def run(peer, prompt, note=None, ref="pr-1", session=SESSION, **options):
    job = start(peer, ref, **options)
    peer.ask(prompt, session=session)
    if note:
        memory(peer).parent.mkdir(exist_ok=True)
        memory(peer).write_text(note)
    return job.finish(follow_activity=True)


def end(peer, ref="pr-1"):
    refs.end_ref(peer.host, refs.plan_ending(peer.host.store, ref))


def left(world):
    kept = ("meta/", "ended/")
    return [n for n in world.backend.objects if not n.startswith(kept) and "-deleted-" not in n]


def test_after_its_deletion_the_next_runs_model_hears_nothing_old(machines, model):
    runner, laptop = machines("runner"), machines("laptop")
    project = runner.project()

    def job(prompt):
        runner.sessync("run", "--ref", "pr-1", "--", "claude", "-p", prompt, cwd=project)
        return json.dumps(model.turns[-1])

    job("old-question")
    (transcript,) = runner.transcripts()
    (transcript.parent / "memory").mkdir(exist_ok=True)
    (transcript.parent / "memory/MEMORY.md").write_text("old-note\n")
    assert all(text in job("again") for text in ("old-question", "old-note"))
    assert json.loads(laptop.sessync("refs", "--json").stdout) == [
        {"name": "pr-1", "session_id": transcript.stem, "earlier": [], "has_memory": True}
    ]
    assert "old-question" in laptop.sessync("show", "--ref", "pr-1").stdout

    assert laptop.sessync("delete", "--ref", "pr-1", "--yes").stdout.strip() == transcript.stem

    sent = job("new-question")
    assert "new-question" in heard(model)
    assert not any(text in sent for text in ("old-question", "old-note"))
    (ref,) = json.loads(laptop.sessync("refs", "--json").stdout)
    assert (ref["earlier"], ref["has_memory"]) == ([], False)


def test_it_goes_with_each_session_that_no_other_ref_names(world):
    a = world.host("a")
    run(a, "one", "a note")
    run(a, "two", session=SECOND, fresh=True)
    run(a, "three", session=THIRD, fresh=True)
    move_ref(a.host.store, "other", SECOND, read_ref(a.host.store, "pr-1")[0].scope, [])
    named = select(a.host, Query(), None, "pr-1", sized=False, by_size=False)[0]
    assert [(card.id, card.ref) for card in named] == [(THIRD, "pr-1"), (SECOND, ""), (SESSION, "")]
    assert refs.plan_ending(a.host.store, "pr-1").shared == [SECOND]

    end(a)

    assert [card.id for card in list_sessions(a.host, Query())] == [SECOND]
    assert refs.list_refs(a.host.store) == [refs.RefInfo("other", SECOND, (), False)]
    report = check(a.host)
    assert report.damage == report.notes == []
    with pytest.raises(NoSuchSessionError, match="deleted already"):
        end(a)


@pytest.mark.parametrize("since", ["nothing", "an edit", "lost state", "an edit and lost state"])
def test_a_runner_that_holds_the_memory_does_not_bring_it_back(world, since):
    a, b = world.host("a"), world.host("b")
    run(a, "one", "old note\n")
    end(b)
    if "edit" in since:
        memory(a).write_text("old note\nand more\n")
    if "lost" in since:
        a.lose_state()

    start(a)
    flush(a.host).raise_failure("sent")

    assert (memory(a).exists(), left(world)) == (False, [])
    assert len(list(memory(a).parent.parent.glob("memory.*/MEMORY.md"))) == 1
    run(a, "anew", "new note\n", session=SECOND)
    start(b)
    assert memory(b).read_text() == "new note\n"


def test_a_name_can_be_used_and_ended_again_and_may_learn_the_same(world):
    a, b = world.host("a"), world.host("b")
    for session in (SESSION, SECOND, THIRD):
        run(a, "work", "the same note\n", session=session)
        start(b)
        assert memory(b).read_text() == "the same note\n"
        end(b)
        assert left(world) == []


def test_a_job_that_ends_after_the_deletion_does_not_bring_the_ref_back(world):
    a, b = world.host("a"), world.host("b")
    run(a, "one", "a note")
    job = start(a)
    memory(a).write_text("a note, and more")
    end(b)
    assert (job.finish(follow_activity=True).id, left(world)) == (None, [])


def test_a_memory_that_was_lost_and_not_deleted_is_uploaded_again(world):
    a, b = world.host("a"), world.host("b")
    run(a, "one", "old note")
    end(b)
    run(a, "two", "new note", session=SECOND)
    world.backend.delete([name for name in world.backend.objects if name.startswith("memory/")])
    start(a)
    start(b)
    assert memory(b).read_text() == "new note"


def test_an_ending_that_stops_anywhere_can_be_run_again(world):
    a, b = world.host("a"), world.host("b")
    run(a, "one", "a note")
    run(a, "two", "more notes", session=SECOND, fresh=True)
    before = dict(world.backend.objects)
    for steps in range(1, 400):
        world.backend.objects = dict(before)
        try:
            with world.fault(steps, "fail"):
                end(b)
            break
        except StoreUnavailableError:
            if left(world):
                end(b)
        assert left(world) == [], steps
    assert 20 < steps < 399


def test_prune_takes_a_refs_memory_only_when_asked_and_only_if_it_is_old(world):
    a, b, c = (world.host(name) for name in "abc")
    run(a, "old", "old note", ref="old")
    run(b, "gone", "orphan", ref="gone", session=SECOND)
    delete(b.host, find(b.host, SECOND))
    world.time += 1000
    since, store = world.time - 500, a.host.store
    run(c, "new", "new note", ref="new", session=THIRD)
    cards = inactive(a.host, since)
    assert [m.ref for m in refs.left_memories(store, since, cards, only_theirs=True)] == ["old"]
    doomed = refs.left_memories(store, since, cards)

    prune(a.host, cards, since)
    found = [(ref.name, ref.session_id, ref.has_memory) for ref in refs.list_refs(store)]
    assert found == [("gone", None, True), ("new", THIRD, True), ("old", None, True)]

    refs.prune_memories(store, doomed, since)
    assert [ref.name for ref in refs.list_refs(store)] == ["new"]
    start(a, "old")
    assert not memory(a).exists()


def test_a_job_that_starts_its_own_session_is_told_that_the_history_was_dropped(world):
    a, b = world.host("a"), world.host("b")
    assert run(a, "one").warnings == []
    (warning,) = run(b, "two", session=SECOND).warnings
    assert all(text in warning for text in (SESSION, SECOND, '--resume "$SESSYNC_SESSION_ID"'))
    assert run(a, "three", session=THIRD, fresh=True).warnings == []


def test_a_job_that_forks_the_restored_session_is_not_warned(world):
    a, b = world.host("a"), world.host("b")
    run(a, "one")
    job = start(b)
    shutil.copy(b.path(), b.path(SECOND))
    b.ask("two", session=SECOND)
    finished = job.finish(follow_activity=True)
    assert (finished.id, finished.warnings) == (SECOND, [])


def test_runs_that_overlap_are_reported_once(world):
    a, b, c = (world.host(name) for name in "abc")
    run(a, "one")
    late = start(b)
    assert run(a, "on a").warnings == []
    b.ask("on b")
    assert "side by side" in late.finish().warnings[0]
    for peer in (c, b, a):
        assert run(peer, f"later on {peer.name}").warnings == []


def test_the_prune_command_ends_a_memory_with_its_flag(machines):
    a = machines()
    a.sessync("restore", "--ref", "pr-1", "--if-exists", cwd=a.project())
    folder = start_session(a).path(a.claude_dir).with_name("memory")
    folder.mkdir()
    (folder / "MEMORY.md").write_text("a note")
    a.sessync("sync", "--ref", "pr-1")
    command = ("prune", "--older-than", "0min", "--yes")
    assert "1 session." in a.sessync(*command).stderr
    assert "the memory of 1 ref." in a.sessync(*command, "--ref-memory").stderr
    assert a.sessync("refs", "--json").stdout.strip() == "[]"
