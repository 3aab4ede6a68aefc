"""The oracle here writes each line twice, as it was and as it must become. It parses nothing."""

import json
import tempfile
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessync.claude.entries import encode
from sessync.remap.lines import Rewriter, is_remapped, same_but_for_paths
from tests.cases.local_host import ID, LocalHost, said

TRANSCRIPT = "transcript.jsonl"
OLD, NEW = "/old/app", '/new/"é"\\app'
BACKUPS = ("snapshot", "trackedFileBackups")
LISTED = [
    ("cwd",),
    ("relocatedCwd",),
    ("trackingPath",),
    ("backup", "realParentDir"),
    *((*BACKUPS, key, "realParentDir") for key in ("a.py", f"{OLD}/a.py")),
    ("worktreeSession", "originalCwd"),
    ("worktreeSession", "preEnterOriginalCwd"),
    ("worktreeSession", "worktreePath"),
    ("worktreeSession", "extensionRoot"),
    ("toolUseResult", "persistedOutputPath"),
]
DECOYS = ["message", "attachment", "rendered", 'x"cwd', "cwd ", "é"]

texts = st.sampled_from(
    [OLD, OLD, f"{OLD}/日本/\ud83d", f"{OLD}2", f"see {OLD}", f',"cwd":"{OLD}"}}', "\\", "\u2028{["]
)
literals = st.sampled_from([b"1.0", b"1234567890123456789012345", b"-0", b"null", b'"\xff"'])
places = st.one_of(
    st.just(("cwd",)),
    st.sampled_from(LISTED),
    st.tuples(st.sampled_from(DECOYS)),
    st.builds(lambda key, rest: (key, *rest), st.sampled_from(DECOYS), st.sampled_from(LISTED)),
    st.builds(lambda rest, key: (*rest, key), st.sampled_from(LISTED), st.just("cwd")),
)
leaves = st.one_of(texts, texts, literals, st.lists(texts | st.just({"cwd": OLD}), max_size=2))


def moved(text, _role=None):
    return NEW + text.removeprefix(OLD) if f"{text}/".startswith(f"{OLD}/") else text


def spell(text, *, ascii_only=False):
    return json.dumps(text, ensure_ascii=ascii_only).encode(errors="backslashreplace")


@st.composite
def line_pairs(draw):
    def nest(value, keys):
        return nest({keys[-1]: value}, keys[:-1]) if keys else value

    entry = {}
    for keys, leaf in draw(st.lists(st.tuples(places, leaves), max_size=5)):
        entry |= nest(leaf, keys)
    gap = draw(st.sampled_from([b"", b"", b"", b" ", b"\t "]))
    ascii_only, escaped = draw(st.booleans()), draw(st.sampled_from([b"\0", b"\0", b"/", b"w"]))

    def string(text, remapped):
        if remapped and moved(text) != text:
            return spell(moved(text))
        return spell(text, ascii_only=ascii_only).replace(escaped, b"\\u%04x" % ord(escaped))

    def write(value, keys, remap):
        if isinstance(value, bytes):
            return value
        if isinstance(value, str):
            return string(value, remap and keys in LISTED)
        if isinstance(value, list):
            return b"[" + b",".join(write(item, (*keys, 0), remap) for item in value) + b"]"
        members = [
            (gap + b":" + gap).join(
                [string(key, remap and keys == BACKUPS), write(item, (*keys, key), remap)]
            )
            for key, item in value.items()
        ]
        return b"{" + gap + (b"," + gap).join(members) + gap + b"}"

    end = draw(st.sampled_from([b"\n", b"\r\n"]))
    return write(entry, (), False) + end, write(entry, (), True) + end


@settings(max_examples=500)
@given(line_pairs())
def test_only_the_listed_fields_differ(pair):
    before, after = pair
    assert Rewriter(moved).rewrite(TRANSCRIPT, before) == after
    assert same_but_for_paths(TRANSCRIPT, before, after)


@settings(max_examples=10)
@given(st.lists(line_pairs(), min_size=10, max_size=20), st.data())
def test_the_same_holds_through_a_store_wherever_a_flush_cuts_the_file(pairs, data):
    opening = said(OLD)
    before = opening + b"".join(pair[0] for pair in pairs)
    after = opening.replace(spell(OLD), spell(NEW)) + b"".join(pair[1] for pair in pairs)
    cut = data.draw(st.integers(len(opening), len(before)))
    with tempfile.TemporaryDirectory() as root:
        a, b, c = (LocalHost(Path(root), name) for name in "abc")
        for part in (before[:cut], before[cut:]):
            a.write(OLD, part)
            a.sync()
        b.restore()
        assert b.transcript(ID).read_bytes() == before
        c.restore(rules=[(OLD, NEW)])
        assert c.transcript(ID).read_bytes() == after


@given(line_pairs(), st.data())
def test_a_torn_line_passes_through(pair, data):
    torn = pair[0][: data.draw(st.integers(0, pair[0].rindex(b"}")))]
    assert Rewriter(moved).rewrite(TRANSCRIPT, torn) == torn


@pytest.mark.parametrize("keys", list(permutations(["cwd", "message", "toolUseResult"])))
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_line_with_one_path_is_parsed_once_in_any_order_of_keys(keys, end, monkeypatch):
    monkeypatch.delattr(Rewriter, "_by_members")
    values = {"cwd": OLD, "message": {"content": f'"cwd":"{OLD}"' * 99}, "toolUseResult": {"a": []}}
    entry = {key: values[key] for key in keys}
    rewritten = Rewriter(moved).rewrite(TRANSCRIPT, encode(entry)[:-1] + end)
    assert rewritten == encode(entry | {"cwd": NEW})[:-1] + end


def test_no_compact_line_is_searched_by_tokens(monkeypatch):
    monkeypatch.delattr(Rewriter, "_by_tokens")
    backups = {f"{OLD}/a.py": {"realParentDir": OLD}, "b.py": {"version": 1}}
    lines = [
        encode({"snapshot": {"trackedFileBackups": backups}}),
        encode({"input": {"cwd": "/else"}, "cwd": OLD}),
        encode({"cwd": OLD, "toolUseResult": {"persistedOutputPath": f"{OLD}/1.txt"}}),
    ]
    assert OLD.encode() not in Rewriter(moved).rewrite(TRANSCRIPT, b"".join(lines))


def test_a_line_nested_too_deep_to_parse_passes_through():
    line = b'{"cwd":"/old/app","x":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n"
    assert Rewriter(moved).rewrite(TRANSCRIPT, line) == line


def test_in_a_subagent_s_metadata_only_top_level_paths_change():
    meta = {"cwd": OLD, "worktreePath": OLD, "description": OLD, "input": {"cwd": OLD}}
    rewritten = Rewriter(moved).rewrite("agents/agent-1.meta.json", json.dumps(meta).encode())
    assert json.loads(rewritten) == meta | {"cwd": NEW, "worktreePath": NEW}


@pytest.mark.parametrize("path", ["session/tool-results/a.jsonl", "tasks/1.json", "plans/a.md"])
def test_files_that_the_model_reads_are_not_remapped(path):
    assert not is_remapped(path)
    assert not same_but_for_paths(path, b'{"cwd":"/a"}', b'{"cwd":"/b"}')


def test_lines_that_differ_in_more_than_paths_are_not_the_same():
    assert not same_but_for_paths(TRANSCRIPT, b'{"cwd":"/a","n":1}', b'{"cwd":"/b","n":2}')
