"""Saving to the store and finding code there, with hosts in one process."""

import contextlib
import dataclasses
import os
import shutil
import time
from unittest import mock

import pytest

from sessync.claude.arguments import Wanted
from sessync.cli.code_offer import bring
from sessync.code import InTheWayError
from sessync.errors import DamagedError, StoreUnavailableError
from sessync.ops.check import check
from sessync.ops.delete import delete
from sessync.ops.fetch import fetch_for_shell
from sessync.ops.restore import restore_one
from sessync.ops.status import read_status
from sessync.service.loop.loop import Mirroring
from sessync.service.loop.schedule import Timing
from sessync.store import code, code_packs, code_removal
from sessync.sync.local.checkouts import open_checkout
from sessync.sync.pull import code as pulling
from sessync.sync.pull.restore import Request
from sessync.sync.push.flush import flush
from tests.support.wait import wait_until
from tests.support.world import SESSION, find

OTHER = SESSION[:-1] + "2"


@pytest.fixture
def join(world):
    """Make a host whose project is a clone."""
    world.time = time.time()

    def make(clone, name=None, **settings):
        peer = world.host(name or clone.host)
        peer.project, peer.clone = clone.top, clone
        peer.settings = dataclasses.replace(peer.settings, **{"code": True, **settings})
        return peer

    return make


@pytest.fixture
def one(join, a):
    peer = join(a)
    turn(peer, {"README": "first edit\n"})
    return peer


@pytest.fixture
def two(join, b):
    return join(b)


def send(peer, **options):
    flushed = flush(peer.host, **options)
    flushed.raise_failure("sent")
    return flushed


def turn(peer, files, session=SESSION, **options):
    peer.clone.write(files)
    peer.ask(f"edit {next(peer.world.numbers)}", session=session)
    return send(peer, **options)


def take(peer, session=SESSION, choice=True, **options):
    return " ".join(bring(peer.host, peer.restore(session), choice, **options))


def stored(world, prefix="code/"):
    return {name: data for name, data in world.backend.objects.items() if name.startswith(prefix)}


def test_saving_is_off_by_default_and_adds_nothing_to_sessions(world, join, a, two):
    peer = join(a, code=False)
    turn(peer, {"README": "edit\n"})
    before = dict(world.backend.objects)
    assert not stored(world)
    assert "No code is stored" in take(two)
    peer.settings = dataclasses.replace(peer.settings, code=True)
    peer.restart()
    assert send(peer).sent_code == 1
    assert world.backend.objects == before | stored(world)


def test_an_unchanged_tree_costs_no_request_and_a_line_little(world, one):
    turn(one, {"noise": os.urandom(100_000).hex(os.linesep, 30)})
    before = stored(world)
    one.clone.write({"noise": one.clone.read("noise") + "\none more line"})
    send(one)
    assert sum(len(data) for name, data in stored(world).items() if name not in before) < 3000

    before = stored(world)
    os.utime(one.project / "noise")
    with mock.patch.object(world.backend, "list", wraps=world.backend.list) as listing:
        assert send(one).sent_code == send(one).sent_code == 0
    assert {call.args[0] for call in listing.call_args_list} == {"meta/"}
    one.lose_state()
    send(one)
    assert stored(world) == before


def test_a_pulled_session_saves_nothing_and_an_edit_after_applying_goes_back(world, one, two):
    before = stored(world)
    assert "is waiting" in take(two, choice=False)
    send(two)
    assert (stored(world), two.clone.read("README")) == (before, "read me\n")
    assert "Code from a" in read_status(two.host).warnings[0]

    take(two)
    assert not read_status(two.host).warnings
    assert take(two, choice=False) == take(one, choice=False) == ""
    two.clone.write({"README": "by hand\n"})
    send(two)
    shutil.rmtree(one.settings.home / ".local")  # Its undo records, and what it last saved.
    one.clone.write({"README": "first edit\n"})
    assert "Applied the code from b" in take(one)
    assert one.clone.view() == two.clone.view()


def test_a_session_gets_the_code_of_where_it_was_last_written(repos, join, one, two):
    take(two)
    turn(two, {"README": "with the turn\n"})
    one.clone.git("checkout", "README")
    send(one)
    third = join(repos.clone("c"))
    take(third)
    assert third.clone.read("README") == "with the turn\n"


def test_code_is_found_without_an_id_past_a_newer_session_here(one, two):
    turn(two, {}, OTHER)
    checkout = open_checkout(two.host, str(two.project / "src"))
    (offer,) = pulling.offers_for(two.host, checkout, str(two.project / "src"))
    assert (offer.session, offer.snapshot.host) == (SESSION, "a")


def test_each_side_of_a_fork_brings_its_own_code(one, two, join, repos):
    take(two)
    turn(one, {"README": "one's side\n"})
    turn(two, {"README": "two's side\n"})
    third = join(repos.clone("c"))
    (sibling,) = third.restore().siblings
    request = Request(third.host.locator(), str(third.project))
    restored = restore_one(third.host, request, sibling, None, "")

    assert "Code from a" in bring(third.host, restored, False)[0]
    assert not pulling.look_for_waiting(third.host, SESSION)
    checkout = open_checkout(third.host, str(third.project))
    assert pulling.offers_for(third.host, checkout, str(third.project))[0].snapshot.host == "a"
    wanted = Wanted(str(third.project), resumes=sibling)
    assert "Code from a" in fetch_for_shell(third.host, wanted).code
    bring(third.host, restored, True)
    assert third.clone.read("README") == "one's side\n"
    assert "has had" in bring(third.host, restored, True)[0]


def test_a_clean_snapshot_that_git_has_passed_is_not_offered(one, two):
    one.clone.commit()
    one.clone.git("push", "--quiet")
    send(one)
    assert "is waiting" in take(two, choice=False)
    two.clone.git("pull", "--quiet")
    head = two.clone.commit({"more": ""})
    assert take(two, choice=False) == ""
    take(two, is_job=True)
    assert two.clone.git("rev-parse", "HEAD") == head


def test_always_applies_unasked_and_a_refusal_lets_claude_start(join, one, b):
    two = join(b, code_apply="always")
    b.write({"README": "mine\n"})
    assert "--worktree" in take(two, choice=None)
    with pytest.raises(InTheWayError):
        take(two, dry_run=True)
    b.git("checkout", "README")
    for options in ({"choice": False}, {"dry_run": True}):
        take(two, **options)
        assert b.read("README") == "read me\n"
    take(two, choice=None)
    assert b.read("README") == "first edit\n"


def test_a_new_clone_in_the_same_place_is_offered_the_old_ones_code(repos, one):
    shutil.rmtree(one.project)
    repos.clone("a")
    (one.project / ".git/description").write_text("")
    take(one)
    assert one.clone.read("README") == "first edit\n"


def test_refs_that_share_a_runners_checkout_keep_their_own_code(join, a):
    runner = join(a)
    for ref, session in (("pr-1", SESSION), ("pr-2", OTHER)):
        turn(runner, {"README": ref}, session, ref=ref)
        a.git("checkout", "README")
        send(runner)
    take(runner, is_job=True)
    assert a.read("README") == "pr-1"


def test_transcripts_and_keys_inside_the_checkout_stay_out(join, a):
    peer = join(a, claude_dir=a.top / "claude", state_dir=a.top / "state", keys_dir=a.top / "k")
    turn(peer, {"k/saved": "", "new": ""})
    assert open_checkout(peer.host, str(a.top)).last().new.first == ("new",)
    assert send(peer).sent_code == 0


def test_a_merge_or_no_repository_gets_a_line_and_the_conversation_moves(world, one):
    (one.project / ".git/MERGE_HEAD").write_text(one.clone.git("rev-parse", "HEAD"))
    (line,) = turn(one, {"README": "merging\n"}).code_warnings
    assert "A merge is under way" in line
    assert read_status(one.host).warnings == [line]
    (one.project / ".git/MERGE_HEAD").unlink()
    assert send(one).sent_code == 1
    assert not read_status(one.host).warnings

    one.project = one.settings.home
    (line,) = turn(one, {}, OTHER).code_warnings
    assert "isn't in a git checkout" in line
    assert world.segments(OTHER)


@pytest.mark.parametrize("step", [3, 5, 7, 8, 10])
def test_a_failed_request_fails_the_flush_and_the_next_makes_up_for_it(world, one, two, step):
    one.clone.write({"README": "second edit\n"})
    with world.fault(step, "fail"):
        assert isinstance(flush(one.host).failed["code"], StoreUnavailableError)
    send(one)
    take(two)
    assert two.clone.read("README") == "second edit\n"
    assert not check(two.host).damage


def test_a_large_pack_takes_several_objects_and_a_lost_end_is_noticed(world):
    store, data = world.host("a").host.store, os.urandom(5 << 20)
    code_packs.write(store, "f" * 16, "f" * 16, [data])
    assert b"".join(code_packs.Family(store, "f" * 16).read("f" * 16)) == data
    del world.backend.objects[max(stored(world))]
    with pytest.raises(DamagedError, match="missing"):
        list(code_packs.Family(store, "f" * 16).read("f" * 16))


@pytest.mark.parametrize("lost", ["code/packs/", ""], ids=["packs", "the whole store"])
def test_what_the_store_has_lost_is_sent_in_full(world, one, two, lost):
    for name in stored(world, lost):
        del world.backend.objects[name]
    one.clone.write({"new": ""} if lost else {})
    send(one)
    take(two)
    assert two.clone.view() == one.clone.view()


@pytest.mark.parametrize("area", ["code/packs/", "code/checkouts/"])
def test_check_names_damage_and_the_checkouts_host_repairs_it(world, one, two, area):
    assert not check(two.host).damage
    world.backend.objects[min(stored(world, area))] = b"torn"
    before = two.clone.everything()
    with pytest.raises(DamagedError, match="sessync check"):
        take(two)
    assert two.clone.everything() == before
    (damage,) = check(two.host, repair=True).damage
    assert damage.startswith(f"Code of session {SESSION}")
    report = check(one.host, repair=True)
    assert (len(report.repaired), report.damage, report.notes) == (1, [], [])
    assert b"torn" not in stored(world).values()
    take(two)
    assert two.clone.view() == one.clone.view()


def test_code_goes_with_its_last_session_and_never_while_one_needs_it(repos, world, join, one, two):
    take(two)
    turn(two, {"more": "a delta on the first host's pack\n"}, OTHER)
    turn(one, {"README": "only the deleted session has this\n"})
    assert len(stored(world, "code/packs/")) == 3
    delete(one.host, find(one.host, SESSION))
    assert len(stored(world, "code/packs/")) == 2
    assert not check(one.host).damage
    third = join(repos.clone("c"))
    take(third, OTHER)
    assert third.clone.view() == two.clone.view()

    delete(one.host, find(one.host, OTHER))
    one.clone.write({"README": "an edit with no session\n"})
    send(one)
    assert not stored(world)
    turn(one, {})
    assert len(stored(world)) == 3


def test_a_session_that_arrives_during_a_deletion_keeps_the_code(world, one, two, monkeypatch):
    real = world.backend.delete

    def late(names):
        if names[0].startswith(code.ENTRIES):
            monkeypatch.undo()
            turn(one, {}, OTHER)
        real(names)

    monkeypatch.setattr(world.backend, "delete", late)
    delete(two.host, find(two.host, SESSION))
    take(two, OTHER)
    assert two.clone.view() == one.clone.view()


def test_pruning_takes_replaced_snapshots_and_old_torn_uploads(world, one, two, monkeypatch):
    store = one.host.store
    monkeypatch.setattr("sessync.code.save.MAX_CHAIN", 2)
    for text in "abc":
        turn(one, {"README": text})
    code_packs.write(store, "f" * 16, "f" * 16, [b"no entry yet"])

    def prune(since):
        code_removal.remove(store, code_removal.find_unused(store, since))
        return len(stored(world, code.ENTRIES)), len(stored(world, code_packs.PACKS))

    assert prune(world.time - 3600) == (4, 5)
    world.time += 2 * 86400
    assert prune(world.time - 3600) == (1, 2)
    take(two)
    assert two.clone.read("README") == "c"


@contextlib.contextmanager
def running(peer, **options):
    mirroring = Mirroring(peer.host, timing=Timing(code=0.05), **options)
    mirroring.start()
    try:
        yield mirroring
    finally:
        mirroring.halt()


def test_the_daemon_saves_edits_by_hand_and_a_follower_says_that_they_wait(world, join, one, b):
    two = join(b, code=False, poll_seconds=0.05, remap=((str(one.project), str(b.top)),))
    before = b.everything()
    with running(one) as mirroring:
        one.clone.write({"README": "by hand\n"})
        wait_until(lambda: len(stored(world, code.ENTRIES)) == 2)
        with running(two, follow=True):
            wait_until(lambda: "is waiting" in "".join(read_status(two.host).warnings))
        assert b.everything() == before

        mirroring.halt()
        one.clone.write({"README": "just before the end\n"})
        down = mock.patch.object(world.backend, "put", side_effect=StoreUnavailableError("Down."))
        with down, pytest.raises(StoreUnavailableError, match="Unsent: a checkout's code"):
            mirroring.stop(0.5)
        mirroring.stop(20)
    take(two)
    assert b.read("README") == "just before the end\n"
