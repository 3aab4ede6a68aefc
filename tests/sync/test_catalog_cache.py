import re
import stat
from unittest import mock

import pytest

from sessync.claude.summary import Summarizer
from sessync.ops import delete
from sessync.store.deletion import delete_session, forget
from sessync.sync.find import Query, SessionInfo, list_sessions
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.push.flush import flush
from tests.support.browsing import forked, talk
from tests.support.world import SESSION, find

DAY = 86400


def ids(peer, **filters):
    return [card.id for card in list_sessions(peer.host, Query(**filters))]


def cost(peer, job):
    """The requests of a new process."""
    peer.restart()
    job()
    return peer.host.backend.requests


def file_of(peer):
    return peer.host.db.directory / "catalog.db"


@pytest.fixture
def reader(world):
    """A host that has listed another's sessions ``s0`` to ``s39``."""
    writer = world.host("writer")
    for number in range(40):
        writer.ask(f"task-{number}", session=f"s{number}")
    flush(writer.host)
    peer = world.host("reader")
    assert len(ids(peer)) == 40
    return peer


@pytest.mark.parametrize("name", ["search", "tag", "host", "cwd"])
def test_a_warm_list_downloads_nothing(reader, name):
    value = str(reader.project) if name == "cwd" else "task-7"
    assert +cost(reader, lambda: ids(reader, **{name: value})) == {"list": 2}
    assert stat.S_IMODE(file_of(reader).stat().st_mode) == 0o600


def test_changes_far_from_the_head_of_the_feed_are_seen(world, reader):
    writer, importer = world.hosts[0], world.host("importer")
    importer.skew = -400 * DAY
    importer.ask("task-0 of long ago", session="old")
    importer.skew = 0
    importer.sync()
    objects = find(writer.host, "s0")
    delete_session(objects)
    forget(writer.host.store, [objects])
    world.backend.page_size = 7
    assert cost(reader, lambda: ids(reader, search="task-0"))["get"] == 1
    assert ids(reader, search="task-0") == ["old"]
    assert b"-s0" not in file_of(reader).read_bytes()


@pytest.mark.parametrize("harm", ["removed", "overwritten", "a page", "a card", "a folder"])
def test_no_harm_to_the_file_changes_a_list(reader, harm):
    before, path = list_sessions(reader.host, Query()), file_of(reader)
    data = path.read_bytes()
    path.unlink()
    harmed = {
        "overwritten": b"rot" * 999,
        "a page": data[:4096] + b"\xff" * 4096 + data[8192:],
        "a card": re.sub(rb"(?s)(?<=\x28\xb5\x2f\xfd.{60}).", b"?", data),
    }
    if harm in harmed:
        assert harmed[harm] != data
        path.write_bytes(harmed[harm])
    elif harm == "a folder":
        path.mkdir()
    assert list_sessions(reader.host, Query()) == before


def test_prune_reads_the_store_itself(world, reader):
    with mock.patch.object(CatalogCache, "read_many", side_effect=AssertionError):
        for cwd in (None, str(reader.project)):
            assert len(delete.inactive(reader.host, world.time + 1, cwd)) == 40


def test_a_card_of_the_release_gets_its_title_from_the_transcript_once(world):
    a, b = world.host("a"), world.host("b")
    command = "<command-message>x</command-message><command-name>/x</command-name>"
    a.append(talk(f"{command}<command-args>flaky login</command-args>", "ok"))
    with mock.patch.object(Summarizer, "_add_opening"):
        assert a.sync()[0].summary.label == ""
    (info,) = map(SessionInfo.of, list_sessions(b.host, Query(search="flaky")))
    assert info.title == info.first_prompt == "/x flaky login"
    assert cost(b, lambda: ids(b))["get"] == 0


def test_forks_are_told_apart_with_no_request_for_each_session(world):
    a, b = forked(world)
    for name in ("alone", "moved"):
        a.ask(name, session=name)
    a.sync()
    b.restore("moved")
    b.ask("further", session="moved")
    b.sync()
    c = world.host("c")

    def sides():
        found = CatalogCache(c.host).sessions()
        counts = CatalogCache(c.host).count_sides(found)
        return {names[0].token: count for names, count in zip(found, counts, strict=True)}

    assert sides() == {SESSION: 2, "alone": 1, "moved": 1}
    assert +cost(c, sides) == {"list": 2}
    a.ask("elsewhere", session="moved")
    a.sync()
    assert sides()["moved"] == 2
