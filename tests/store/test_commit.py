"""The store is untrusted input."""

import hashlib
import struct

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from sessync.claude.summary import Summary
from sessync.errors import DamagedError, SessyncError
from sessync.ops.check import check
from sessync.ops.compact import compact
from sessync.remap.origin import Origin
from sessync.store import commit as codec
from sessync.store.commit import ROOT, Header, Record
from sessync.store.names import id_of, token
from sessync.store.tree import load_conversations
from tests.support.world import SESSION


def hasher(data):
    return hashlib.sha256(data).hexdigest()[:32]


def header(*records, **fields):
    plain = {"session": SESSION, "parent": ROOT, "depth": 1, "time": 0, "origin": Origin()}
    return Header(records=records, **{"version": 1, "summary": Summary(), **plain, **fields})


SOUND = codec.build(header(Record("transcript.jsonl", 3, keep=0)), [b"{}\n"], hasher)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)


@st.composite
def mutated(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 4)) :]


@st.composite
def with_a_strange_field(draw):
    fields = msgspec.msgpack.decode(msgspec.msgpack.encode(SOUND.header))
    fields[draw(st.sampled_from(Header.__struct_fields__))] = draw(VALUES)
    head = msgspec.msgpack.encode(fields)
    return struct.pack(">I", len(head)) + head + b"{}\n"


@settings(max_examples=600)
@given(
    st.binary()
    | mutated(codec.pack([SOUND]))
    | (st.binary() | mutated(SOUND.encoded) | with_a_strange_field()).map(zstandard.compress)
)
def test_arbitrary_bytes_raise_only_the_damaged_data_error(frame):
    try:
        commits = codec.unpack(frame, hasher)
    except DamagedError:
        return
    assert b"".join(commit.encoded for commit in commits) == zstandard.decompress(frame)


@pytest.mark.parametrize("declares_size", [True, False])
def test_a_bomb_is_refused_before_it_is_decompressed(declares_size):
    compressor = zstandard.ZstdCompressor(write_content_size=declares_size)
    with pytest.raises(DamagedError, match="16 MiB"):
        codec.unpack(compressor.compress(bytes(codec.MAX_FRAME_BYTES + 1)), hasher)


def test_a_huge_header_is_refused():
    with pytest.raises(DamagedError, match="header is over"):
        codec.unpack(zstandard.compress(struct.pack(">I", 2**31)), hasher)


def plant(world, *records, **fields):
    objects = world.objects()
    (branch,) = load_conversations(objects)
    tip = branch.tip.header
    fields = {
        "parent": branch.tip.id,
        "depth": 2,
        "origin": tip.origin,
        "memory": tip.memory,
    } | fields
    objects.write(branch.tip.lineage, header(*records, **fields), [b"x"] * len(records))


def files_under(root):
    return {path for path in root.rglob("*") if path.is_file() and "state" not in path.parts}


@pytest.mark.parametrize(
    "path",
    [
        "../settings.json",
        "/etc/passwd",
        "session/../../../settings.json",
        "session//x",
        "plans/../settings.json",
        "plans/../CLAUDE.md",
        "todos/../../x.json",
        "memory/MEMORY.md",
        "tasks/a\0b",
    ],
)
def test_a_record_cannot_leave_the_sessions_places(world, pair, path):
    plant(world, Record(path, 1, keep=0))
    before = files_under(world.root)
    with pytest.raises(DamagedError, match="outside the session's own places"):
        world.host("c").restore()
    assert files_under(world.root) == before


@pytest.mark.parametrize(
    "path",
    ["worktree/src/app.py", "settings.json", "agents/other-session.jsonl", "session/..\\..\\x"],
)
def test_a_path_that_this_version_does_not_know_is_neither_written_nor_dropped(world, pair, path):
    a, _ = pair
    summary = load_conversations(world.objects())[0].summary
    plant(world, Record(path, 1, keep=0), summary=summary)
    planted = world.commits()[-1]

    c = world.host("c")
    (warning,) = c.restore().warnings
    assert "newer sessync" in warning
    assert files_under(c.settings.claude_dir) == {c.path()}

    a.ask("more")
    a.sync()
    assert check(a.host, repair=True).damage == []
    compact(a.host)
    assert planted in world.commits()


@pytest.mark.parametrize("folder", ["..", "../..", "/tmp", "a/../../b"])
def test_a_stored_folder_name_cannot_leave_the_projects_folder(world, pair, folder):
    plant(world, origin=Origin(folder=folder))
    c = world.host("c")
    assert [str(path) for path in c.transcripts()] == []
    result = c.restore(cwd=None)
    assert [str(path) for path in c.transcripts()] == [result.transcript]


def test_a_commit_cannot_claim_another_session(world, pair):
    plant(world, session="../../settings")
    with pytest.raises(DamagedError, match="another session"):
        world.host("c").restore()


def test_a_restore_does_not_write_through_a_symlink(world, pair, tmp_path):
    a, b = pair
    a.side_file("session/tool-results/r.txt").write_text("x")
    a.sync()
    (outside := tmp_path / "outside").mkdir()
    b.path().with_suffix("").symlink_to(outside)
    with pytest.raises(SessyncError, match="symlink"):
        b.restore()
    assert list(outside.iterdir()) == []


@given(st.text(min_size=1, max_size=200))
def test_any_id_is_one_safe_component_of_a_name(session_id):
    name = token(session_id)
    assert name.isascii()
    assert len(name) <= 96
    assert not set(name) & set("/\\ ")
    assert not name.startswith(".")
    assert token(id_of(name)) == name
