import json
import os

import pytest

from sessync.claude.files import TRANSCRIPT
from sessync.errors import NoSuchSessionError, UsageError
from sessync.ops import label
from sessync.ops.fork import fork as fork_session
from sessync.ops.ref_job import RefJob
from sessync.store.commit import COMMIT_BYTES
from sessync.store.tree import load_tree
from sessync.sync.find import Query, list_sessions, resolve
from sessync.sync.pull.follow import Follower
from tests.support.world import SESSION, entries, read_version


@pytest.fixture
def a(world):
    peer = world.host("a")
    peer.ask("one", "two", "three")
    peer.sync()
    return peer


@pytest.fixture
def b(world):
    return world.host("b")


def rename(peer, title, text=SESSION):
    peer.world.time += 1
    found = resolve(peer.host, text)
    return label.rename(peer.host, found, title)


def fork(peer, text=SESSION, **options):
    found = resolve(peer.host, text)
    return fork_session(peer.host, found, **options)


def title(peer, session=SESSION):
    titles = [e["customTitle"] for e in entries(peer.read(session)) if "customTitle" in e]
    return titles[-1] if titles else None


def card(peer):
    (found,) = list_sessions(peer.host, Query())
    return found


def hold_open(peer):
    claim = peer.settings.claude_dir / "sessions" / "1.json"
    claim.parent.mkdir()
    claim.write_text(json.dumps({"pid": os.getpid(), "sessionId": SESSION}))
    return claim


def test_a_title_set_with_no_local_copy_reaches_a_following_host(a, b):
    before = card(b)
    rename(b, "Named")

    assert not b.transcripts()
    assert Follower(a.host).poll() == [SESSION]
    assert title(a) == card(a).summary.title == "Named"
    assert (card(b).updated, card(b).origin) == (before.updated, before.origin)


def test_a_closed_local_copy_is_updated_at_once_with_its_unsent_work(a, world):
    a.ask("unsent")
    rename(a, "Named")

    assert (title(a), a.said()[-1]) == ("Named", "unsent")
    assert not load_tree(world.objects()).conversations[0].absorbed


def test_a_title_survives_a_live_writer_that_goes_on_from_the_old_tip(a, b, world):
    claim, before = hold_open(a), a.read()
    rename(a, "Named")
    assert a.read() == before
    a.ask("four")
    a.sync()

    b.restore()
    assert (title(b), b.said()[-1]) == ("Named", "four")
    assert card(b).summary.title == "Named"
    claim.unlink()
    a.restore()
    assert title(a) == "Named"


def test_a_rename_replaces_the_clis_title_file(a):
    a.side_file("session/custom-title.json").write_text('{"customTitle":"Old"}')
    rename(a, "New")

    assert json.loads(a.side_file("session/custom-title.json").read_text())["customTitle"] == "New"


def test_a_title_is_not_glued_to_a_torn_last_line(a, b):
    a.append(b'{"type":"user","mess')
    a.sync()
    a.side_file("session/tool-results/x.txt").write_text("later\n")
    a.sync()
    rename(b, "Named")
    b.restore()

    assert title(b) == "Named"
    assert b'{"type":"user","mess\n' in b.read()


def test_the_last_rename_wins_over_one_from_a_fast_clock(a, b, world):
    b.skew = 9999
    rename(b, "Early")
    a.ask("four")
    a.sync()
    rename(world.host("c"), "Late")
    b.restore()

    assert title(b) == card(b).summary.title == "Late"


def test_a_tag_is_set_and_cleared(a, b):
    for wanted, listed in (("wip", "wip"), (None, "")):
        b.world.time += 1
        label.tag(b.host, resolve(b.host, SESSION), wanted)
        assert card(a).summary.tag == listed


@pytest.mark.parametrize("text", ["", " \n", "\x1b", "x" * 201])
def test_an_empty_or_overlong_title_is_refused(a, world, text):
    before = dict(world.backend.objects)
    with pytest.raises(UsageError, match="The title"):
        rename(a, text)
    assert world.backend.objects == before


def test_a_title_becomes_one_line_of_text(a):
    assert rename(a, '\ufeff two\r\n"lines"\x07 ') == title(a) == 'two "lines"'


def test_a_siblings_id_means_its_branch(a, b):
    b.restore()
    for peer in (a, b):
        peer.ask(f"on-{peer.name}")
        peer.sync()
    (sibling,) = b.restore().siblings

    rename(b, "Theirs", sibling[:8])
    assert (title(b), title(b, sibling)) == (None, "Theirs (fork from a)")
    for source, last in ((sibling, "on-a"), (SESSION, "on-b")):
        copy = fork(b, source)
        b.restore(copy)
        assert b.said(copy)[-1] == last


def test_a_fork_has_its_own_side_files_and_leaves_the_original_alone(a, b, world):
    a.append(a.line("note", slug="calm-owl", input={"sessionId": SESSION}))
    for logical in ("plans/calm-owl.md", "session/tool-results/x.txt", "file-history/f@v1"):
        a.side_file(logical).write_text("kept")
    os.utime(a.side_file("file-history/f@v1"), (1000, 1000))
    a.sync()
    before = dict(world.backend.objects)

    copy = fork(b)
    restored = b.restore(copy, cwd=None)

    assert before.items() <= world.backend.objects.items()
    assert all(SESSION not in name for name in world.backend.objects.keys() - before.keys())
    assert (restored.cwd, b.said(copy)) == (str(b.project), ["one", "two", "three"])
    assert title(b, copy) == "one (fork)"
    assert {entry["sessionId"] for entry in entries(b.read(copy))} == {copy}
    (note,) = (entry for entry in entries(b.read(copy)) if entry["type"] == "note")
    assert note["input"] == {"sessionId": SESSION}
    assert note["slug"] != "calm-owl"
    for logical in (f"plans/{note['slug']}.md", "session/tool-results/x.txt"):
        assert b.side_file(logical, copy).read_text() == "kept"
    assert b.side_file("file-history/f@v1", copy).stat().st_mtime == 1000


def test_a_fork_of_lines_from_two_hosts_is_remapped_whole(a, world):
    b, c = world.host("b", "work/b"), world.host("c", "work/c")
    b.restore()
    b.ask("four")
    b.sync()
    copy = fork(c)
    c.restore(copy)

    assert {e["cwd"] for e in entries(c.read(copy)) if "cwd" in e} == {str(c.project)}


def test_a_fork_ends_at_the_message_that_a_prefix_names(a, b):
    copy = fork(b, at=" UUID-TW", title="Short")
    b.restore(copy)

    assert (b.said(copy), title(b, copy)) == (["one", "two"], "Short")
    with pytest.raises(UsageError, match="Several messages"):
        fork(b, at="uuid-t")
    with pytest.raises(NoSuchSessionError, match="no message"):
        fork(b, at="nope")


def test_a_large_fork_keeps_to_the_cap_on_a_commit(a, b, world):
    a.append(a.line("blob", data="x" * (COMMIT_BYTES + 5)))
    a.sync()
    objects = world.objects(fork(b))
    tree = load_tree(objects)

    sizes = [sum(r.size for r in node.header.records) for node in tree.nodes.values()]
    assert max(sizes) <= COMMIT_BYTES < sum(sizes)
    lines = entries(read_version(objects, tree.conversations[0])[TRANSCRIPT])
    assert len(lines[3]["data"]) == COMMIT_BYTES + 5


def test_a_fork_leaves_the_ref_with_the_original(a, b):
    RefJob(a.host, "job", str(a.project)).finish(SESSION)
    rename(b, "Named")
    copy = fork(b)

    refs = {found.id: found.ref for found in list_sessions(b.host, Query())}
    assert refs == {SESSION: "job", copy: ""}
