import uuid

import pytest

from sessync.errors import NoSuchSessionError, UsageError
from sessync.store.refs import move_ref, read_ref
from sessync.sync.find import Latest, Query, list_sessions, resolve
from sessync.sync.pull.restore import Request, restore
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push
from tests.support.world import find

DAY = 86400


def ids(count):
    return [str(uuid.UUID(int=(number + 1) << 100, version=4)) for number in range(count)]


def requests(peer):
    return peer.host.backend.requests.total()


@pytest.mark.parametrize("age", [0, 100 * DAY])
def test_sessions_are_listed_by_activity_whatever_order_they_were_uploaded_in(world, age):
    a, sessions = world.host("a"), ids(30)
    for session in reversed(sessions):
        a.ask("hello", session=session)
    world.time += age
    flush(a.host)
    for query in (Query(limit=5, offset=2), Query(str(a.project), limit=5, offset=2)):
        assert [card.id for card in list_sessions(a.host, query)] == sessions[2:7]


def test_the_cost_of_an_answer_does_not_follow_the_size_of_the_store(world):
    world.backend.page_size = 25
    a, sessions = world.host("a"), ids(200)
    for number, session in enumerate(sessions):
        a.project = a.settings.home / f"app{number % 2}"
        a.ask("hello", session=session)
    world.time += 100 * DAY
    flush(a.host)

    b = world.host("b", "app0")
    assert len(list_sessions(b.host, Query(limit=20))) == 20
    assert requests(b) <= 22
    b.restart()
    restore(b.host, resolve(b.host, Latest(str(b.project))).objects, Request(b.host.locator()))
    assert [path.stem for path in b.transcripts()] == [sessions[-2]]
    assert requests(b) <= 6
    a.restart()
    flush(a.host)
    assert requests(a) == 1


def test_a_session_is_listed_once_however_many_hosts_wrote_its_cards(world, pair):
    a, b = pair
    b.ask("later")
    b.sync()
    a.append(a.line("custom-title", customTitle="Named on a"))
    a.sync()
    (card,) = list_sessions(a.host, Query())
    assert (card.origin.host, card.summary.title) == ("b", "Named on a")


def test_an_id_may_be_shortened_or_in_capitals(world):
    a = world.host("a")
    for session in ("abc-1", "abc-12", "abd"):
        a.ask("hello", session=session)
    flush(a.host)
    assert [find(a.host, text).id for text in ("abc-1", "ABD", "abc-12 ")] == [
        "abc-1",
        "abd",
        "abc-12",
    ]
    with pytest.raises(UsageError, match="Give more"):
        find(a.host, "abc")
    with pytest.raises(NoSuchSessionError):
        find(a.host, "../meta")


def test_two_runs_that_race_on_a_ref_are_both_kept(world):
    store = world.host("a").host.store
    scope = store.scope("folder")
    assert move_ref(store, "pr/1", "one", scope, []) == []
    assert [entry.session_id for entry in move_ref(store, "pr/1", "two", scope, [])] == ["one"]

    seen = read_ref(store, "pr/1")
    assert [entry.session_id for entry in seen] == ["one", "two"]
    assert move_ref(store, "pr/1", "one", scope, seen) == []
    assert [entry.session_id for entry in read_ref(store, "pr/1")] == ["one"]


def test_a_list_shows_a_ref_only_on_the_session_that_it_names_now(world):
    a = world.host("a")
    for session in ("old", "new"):
        a.ask("hello", session=session)
        scope = push(a.host, a.local(session), Mode.FINAL, ref="job").state.lineage.scope
        move_ref(a.host.store, "job", session, scope, read_ref(a.host.store, "job"))
    assert {c.id: c.ref for c in list_sessions(a.host, Query())} == {"old": "", "new": "job"}
