import json
import shlex
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import anyio
import pytest

from sessync.errors import StoreUnavailableError
from sessync.fulltext.index import file_of
from sessync.fulltext.search import search
from sessync.sdk import SessyncStore
from sessync.sync.find import Query
from tests.support.agent import agent
from tests.support.browsing import call, data_of, entry, forked, line, result, sessync, talk
from tests.support.scenes import start_session
from tests.support.world import SESSION


def found(peer, text, *flags):
    return [hit["excerpt"] for hit in data_of(peer, "search", *flags, text)]


def reader_of(world, transcript, files=None):
    """A host with no local copy."""
    writer = world.host("writer")
    writer.append(transcript)
    for logical, data in (files or {}).items():
        writer.side_file(logical).write_bytes(data)
    writer.sync()
    return world.host("reader")


def followed(peer, text, *flags):
    """What the first hit's own command prints."""
    printed = sessync(peer, "search", text, *flags).stdout
    command = next(row for row in printed.splitlines() if "sessync show" in row)
    return sessync(peer, *shlex.split(command)[1:], "--limit", 1).stdout


def test_text_is_literal_in_any_case_and_inside_words(world):
    said = 'parseZeppelinHeader 这个会话 f("a-b") x AND y 100% '
    said += "Straße İzmir cafe\u0301 \x1b[1mbo\x1b[0mld"
    reader = reader_of(world, talk(said))
    wanted = {"zeppelin": "Zeppelin", "STRASSE": "Straße", "izmir": "İzmir", "CAFÉ": "café"}
    for text in (*wanted, "会话", "话", '("a-b")', "AND", "%", "x AND y", "bold"):
        (hit,) = data_of(reader, "search", text)
        assert hit["excerpt"][slice(*hit["highlight"])] == wanted.get(text, text)
    for text in ("a_b", "zep*", "x OR y", ".*", "role"):
        assert found(reader, text) == []
    for text in (" ", "x" * 1001):
        sessync(reader, "search", text, status=2)


def test_what_is_searched_by_default_and_on_request(world):
    preview = f"key-result saved to: /p/{SESSION}/tool-results/x.txt"
    steps = [
        "key-prompt",
        call("c", "MultiEdit", edits=[{"key-name": 'a\nkey-input "quoted"'}]),
        result("c", preview),
        [{"type": "thinking", "thinking": "key-thought"}, {"type": "text", "text": "key-answer"}],
    ]
    queued = {"type": "queued_command", "prompt": "key-queued"}
    transcript = talk(*steps) + line(
        type="attachment", uuid="q", parentUuid="m3", attachment=queued
    )
    files = {
        "session/subagents/agent-abc.jsonl": talk("key-task", isSidechain=True),
        "session/tool-results/x.txt": b"only-saved",
    }
    reader = reader_of(
        world, transcript + line(type="custom-title", customTitle="key-title"), files
    )
    hits = data_of(reader, "search", "key-")
    assert sorted(hit["source"] for hit in hits) == ["answer", "input", *["prompt"] * 3, "title"]
    assert found(reader, 'input "quoted"') == ['a key-input "quoted"']
    assert found(reader, "key-result") == found(reader, "only-saved") == []
    assert len(found(reader, "key-", "--results")) == 7
    assert data_of(reader, "search", "only-saved", "--results")[0]["message"] == "m2"
    for text in ("key-task", "key-queued", "key-answer"):
        assert text in followed(reader, text).rpartition("\n#")[2]


def test_a_hit_leads_to_its_side_of_a_fork_or_to_the_version_that_had_it(world):
    a, b = forked(world)
    for peer in (a, b):
        assert all(text in followed(peer, text) for text in ("on-laptop", "on-desktop"))
    assert [hit["host"] for hit in data_of(a, "search", "on-")] == ["desktop", "laptop"]
    assert len(found(a, "start")) == 1

    a.ask("swept", "kept", session="compacted")
    a.sync()
    a.rewrite(a.read("compacted").splitlines(keepends=True)[1], "compacted")
    a.sync()
    assert "\n  swept" in followed(b, "swept")
    assert [hit["at"] for hit in data_of(b, "search", "kept")] == [None]


def test_filters_limit_and_offset(world):
    a, b = world.host("a"), world.host("b", "src/site")
    a.ask(*(f"word-{n}" for n in range(25)))
    world.time += 1000
    b.ask("word-b", session="other")
    b.append(line(type="tag", tag="Review"), "other")
    a.sync()
    b.sync()
    assert found(a, "word") == ["word-b", *(f"word-{n}" for n in range(24, 5, -1))]
    assert "--offset 20" in sessync(a, "search", "word").stderr
    assert found(a, "word", "--offset", 24, "--limit", 5) == ["word-1", "word-0"]
    since = data_of(a, "search", "word-b")[0]["time"]
    filters = {"--tag": "review", "--host": "B", "--cwd": b.project, "--since": since}
    for flags in (*filters.items(), ("--search", "word-b")):
        assert found(a, "word", *flags) == ["word-b"]


def test_only_new_commits_are_downloaded(world):
    a, b = world.host("a"), world.host("b")
    for number in range(14):
        a.ask(f"word-{number}")
        a.ask(f"other-{number}", session="other")
        a.sync()
    found(b, "word")

    def requests():
        b.restart()
        found(b, "word")
        return +b.host.backend.requests

    assert requests() == {"list": 2}
    sessync(a, "compact")
    a.ask("word-new")
    a.sync()
    assert requests() == {"list": 3, "get": 2}, "One card and one commit"
    assert len(found(b, "word")) == 15


@pytest.mark.parametrize("deleter", ["reader", "writer"])
def test_a_deleted_session_leaves_no_byte_in_the_files(world, deleter):
    reader = reader_of(world, talk(*(f"secret-{n}" * 999 for n in range(99))))
    writer = world.hosts[0]
    writer.ask("stays", session="other")
    writer.sync()
    assert found(reader, "secret")
    path = file_of(reader.host).path
    db = sqlite3.connect(path)
    values = db.execute("SELECT folded, passages FROM chunks WHERE name = ?", [SESSION]).fetchall()
    db.close()
    traces = [SESSION.encode(), b"secret", *(value[20:50] for row in values for value in row)]
    assert all(trace in path.read_bytes() for trace in traces[::2])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    sessync({"reader": reader, "writer": writer}[deleter], "delete", SESSION, "--yes")
    if deleter == "writer":
        assert found(reader, "secret") == []
    left = b"".join(p.read_bytes() for p in path.parent.glob("*.db*") if "state" not in p.name)
    assert not any(trace in left for trace in traces)
    assert found(reader, "stays") == ["stays"]


def test_offline_it_answers_from_the_index_and_says_how_old_that_is(world):
    reader = reader_of(world, talk("word", cwd=str(world.root / "writer/src/app")))
    outage = mock.patch.object(world.backend, "list", side_effect=StoreUnavailableError("Down."))
    with outage:
        sessync(reader, "search", "word", status=4)
    found(reader, "word")
    reader.restart()
    with outage, mock.patch("time.time", return_value=world.time + 7200):
        answer = sessync(reader, "search", "word", "--json", "--cwd", reader.project)
    assert len(json.loads(answer.stdout)) == 1
    assert all(words in answer.stderr for words in ("Down.", "2 h ago"))

    world.backend.objects.clear()
    assert "missing" in sessync(reader, "search", "word").stderr
    assert found(reader, "word", "--offline") == ["word"]
    sessync(reader, "search", "--drop-index")
    assert not file_of(reader.host).path.exists()


@pytest.mark.parametrize("start", [0, 0.3, 0.6, 0.9])
def test_a_damaged_index_is_built_again(world, start):
    reader = reader_of(world, talk(*(f"word-{n}" for n in range(900))))
    before, path = found(reader, "word-1"), file_of(reader.host).path
    data = path.read_bytes()
    at = int(len(data) * start)
    path.write_bytes(data[:at] + bytes(byte ^ 1 for byte in data[at:]))
    assert found(reader, "word-1") == before


def test_damage_is_named_and_a_late_commit_is_read_when_it_lands(world):
    a, b = world.host("a"), world.host("b")
    for text in ("word-1", "word-2", "word-3"):
        a.ask(text)
        a.sync()
    name = world.segments()[1]
    late = world.backend.objects.pop(name)
    assert "only in part" in sessync(b, "search", "word").stderr
    assert found(b, "word") == ["word-1"]
    world.backend.objects[name] = late
    assert found(b, "word") == ["word-3", "word-2", "word-1"]
    assert "only in part" not in sessync(b, "search", "word").stderr


def test_a_line_or_a_saved_output_may_span_commits(world):
    long = "a" * ((4 << 20) - 3) + "needle"
    files = {"session/tool-results/x.txt": long.encode()}
    reader = reader_of(world, entry("user", "u", None, long * 2), files)
    assert len(found(reader, "needle", "--results")) == 2


def test_searches_side_by_side_build_one_index(world):
    reader = reader_of(world, talk("word-1", "word-2"))
    assert reader.host.db
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: search(reader.host, "word", Query()), range(4))
    assert [len(answer.hits) for answer in answers] == [2] * 4
    assert reader.host.backend.requests["get"] == 2, "One card and one commit"


def test_the_index_may_be_removed_while_it_is_built(world):
    reader, removals = reader_of(world, talk("word")), []

    def remove_once(_done, _total):
        if not removals:
            removals.append(file_of(reader.host).remove())

    assert len(search(reader.host, "word", Query(), on_progress=remove_once).hits) == 1
    assert removals == [True]
    assert found(reader, "word", "--offline") == ["word"]


def test_a_tenant_and_a_ref_narrow_it(machines, tmp_path):
    a = machines()
    start_session(a, "word of a person")
    a.sessync("sync")
    a.sessync("run", "--ref", "pr-7", *agent("say('word of a job')"), cwd=a.project("build"))
    store = SessyncStore(tmp_path / "store", tenant="acme")
    entry = {"type": "user", "uuid": "u", "message": {"role": "user", "content": "word of acme"}}
    anyio.run(store.append, {"project_key": "-work", "session_id": "s"}, [entry])

    def hits(*flags):
        return [
            h["excerpt"] for h in json.loads(a.sessync("search", "word", "--json", *flags).stdout)
        ]

    assert len(hits()) == 3
    assert hits("--tenant", "acme") == ["word of acme"]
    assert hits("--ref", "pr-7", "--offline") == ["word of a job"]
