"""Which files travel with a session, and the times and modes that they arrive with."""

import json
import os
import time
from datetime import UTC, datetime

import pytest

from sessync.errors import SessyncError
from tests.cases.local_host import ID, append, line, said, tree, values

DAY = 86400
BACKUP = f"file-history/{ID}/0a1b@v1"


def whole_session(host, cwd, written_in=None):
    """The files as ``host`` should have them. What the model reads names ``written_in``."""
    folder = f"projects/{host.folder(cwd).name}"
    saved = f"{folder}/{ID}/tool-results/out.txt"
    verbatim = line(cwd=written_in or cwd)
    agent = line(type="user", sessionId=ID, cwd=cwd)
    meta = json.dumps(
        {"worktreePath": f"{cwd}/wt", "description": str(written_in or cwd)}, indent=2
    )
    result = {"persistedOutputPath": host.claude_dir / saved}
    return {
        f"{folder}/{ID}.jsonl": line(
            type="user", uuid="u", slug="calm-otter", toolUseResult=result, cwd=cwd
        ),
        f"{folder}/{ID}/subagents/agent-a1.jsonl": agent,
        f"{folder}/{ID}/subagents/agent-a1.meta.json": meta.encode(),
        f"{folder}/{ID}/subagents/workflows/run/agent-a2.jsonl": agent,
        f"{folder}/{ID}/custom-title.json": b'{"customTitle":"T"}',
        f"{folder}/{ID}/tool-results/empty.txt": b"",
        f"{folder}/{ID}/tool-results/rows.jsonl": verbatim,
        saved: verbatim,
        f"{folder}/agent-old.jsonl": agent,
        f"{folder}/agent-old.meta.json": meta.encode(),
        f"{folder}/memory/MEMORY.md": verbatim,
        f"{folder}/memory/topics/on.tmp.files.md": b"note\n",
        BACKUP: verbatim + bytes(range(256)),
        f"tasks/{ID}/1.json": verbatim,
        f"tasks/{ID}/.highwatermark": b"1",
        f"todos/{ID}-agent-{ID}.json": b"[]",
        "plans/calm-otter.md": verbatim,
        "plans/calm-otter-agent-a1.md": b"the subagent's plan",
    }


def lay_out(host, files):
    for name, data in files.items():
        append(host.claude_dir / name, data)
    return files


def test_at_the_same_paths_every_file_is_byte_identical(a):
    files = lay_out(a, whole_session(a, a.project()))
    a.sync()
    a.wipe()
    a.env["SESSYNC_HOST"] = "rebuilt"
    a.overrides["remap"] = (("/Users/me", str(a.home)),)
    assert a.restore().warnings == []
    assert tree(a.claude_dir) == files


def test_elsewhere_every_file_arrives_and_only_the_cli_s_paths_change(a, b):
    lay_out(a, whole_session(a, a.project()))
    a.sync()
    b.env["CLAUDE_CONFIG_DIR"] = str(b.root / "config")
    b.restore(cwd=b.project("other"))
    assert tree(b.claude_dir) == whole_session(b, b.project("other"), a.project())
    assert a.listed() == [ID]


def test_a_fixed_folder_name_is_heeded_and_saved_results_follow(a):
    a.env["CLAUDE_CONFIG_DIR"] = str(a.root / "config")
    lay_out(a, whole_session(a, a.project()))
    a.sync()
    a.wipe()
    a.env["CLAUDE_CODE_PROJECT_DIR_NAME"] = "fixed"
    a.restore()
    saved = a.claude_dir / f"projects/fixed/{ID}/tool-results/out.txt"
    assert values(a.transcript(ID), "toolUseResult") == [{"persistedOutputPath": str(saved)}]
    assert saved.is_file()


def test_what_is_not_the_session_s_never_reaches_the_store(a):
    files = lay_out(a, whole_session(a, a.project()))
    folder = f"projects/{a.folder(a.project()).name}"
    private = [
        *(".credentials.json", "settings.json", ".claude.json", "history.jsonl"),
        *("sessions/1.json", f"session-env/{ID}/env", "shell-snapshots/s.sh"),
        *(f"{folder}/sessions-index.json", f"{folder}/{ID}/resume-head.jsonl"),
        *(f"{folder}/{ID}/subagents/agent-a1.meta.json.tmp.9f3a", f"{folder}/memory/.tmp.1"),
        *(f"tasks/{ID}/.lock", "tasks/other/1.json", "file-history/other/0a@v1"),
        *("plans/calm-otter-2.md", "todos/other-agent-other.json"),
    ]
    lay_out(a, dict.fromkeys(private, b"{}"))
    a.sync()
    a.wipe()
    a.restore_all()
    assert tree(a.claude_dir) == files


def test_symlinks_and_pipes_among_a_session_s_files_are_left_out(a, b):
    outside = append(a.home / "outside/secret.jsonl", said(a.project(), "secret", sessionId=ID))
    folder = a.write(a.project(), said(a.project(), slug="plan")).parent
    links = {
        folder / "linked.jsonl": outside,
        folder / "agent-linked.jsonl": outside,
        folder / ID / "tool-results/file.txt": outside,
        folder / ID / "subagents": outside.parent,
        folder / "memory": outside.parent,
        a.claude_dir / "file-history" / ID: outside.parent,
        a.claude_dir / "plans/plan.md": outside,
    }
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    os.mkfifo(folder / "agent-pipe.jsonl")
    os.mkfifo(folder / ID / "tool-results/pipe")
    a.sync()

    b.restore_all()
    assert list(tree(b.claude_dir)) == [f"projects/{b.folder(b.project()).name}/{ID}.jsonl"]


@pytest.mark.parametrize("linked", [".claude", ".claude/projects"])
def test_the_config_dir_or_projects_may_be_a_symlink(a, b, linked):
    for host in (a, b):
        (host.root / "disk").mkdir()
        (host.home / linked).parent.mkdir(exist_ok=True)
        (host.home / linked).symlink_to(host.root / "disk")
    lay_out(a, whole_session(a, a.project()))
    a.sync()
    b.restore()

    assert (b.home / linked).is_symlink()
    expected = whole_session(b, b.project(), a.project())
    assert {name: (b.claude_dir / name).read_bytes() for name in expected} == expected


def test_restore_does_not_write_through_a_symlink(a, b):
    lay_out(a, whole_session(a, a.project()))
    a.sync()
    (b.claude_dir / "tasks").mkdir(parents=True)
    (b.claude_dir / "tasks" / ID).symlink_to(b.project("elsewhere"))
    with pytest.raises(SessyncError, match="is a symlink"):
        b.restore()
    assert (tree(b.project("elsewhere")), b.transcripts()) == ({}, [])


def test_the_load_cache_is_dropped_with_the_transcript_it_describes(a, b):
    a.write(a.project())
    a.sync()
    b.restore()
    cache = append(b.folder(b.project()) / ID / "resume-head.jsonl", b"{}\n")
    a.write(a.project())
    a.sync()
    assert b.restore().changed
    assert not cache.exists()


def test_restoring_elsewhere_moves_the_one_local_copy(a, b):
    lay_out(a, whole_session(a, a.project()))
    a.sync()
    b.restore(cwd=b.project("first"))
    b.restore(cwd=b.project("second"))

    left = {f"projects/{b.folder(b.project('first')).name}/memory"}
    files = {n: data for n, data in tree(b.claude_dir).items() if not n.startswith(tuple(left))}
    assert files == whole_session(b, b.project("second"), a.project())


def age_all(host, days):
    then = time.time() - days * DAY
    for path in host.claude_dir.rglob("*"):
        os.utime(path, (then, then))


@pytest.mark.parametrize("already_here", [False, True])
def test_an_old_session_and_its_files_outlive_the_next_sweep(a, b, already_here):
    lay_out(a, whole_session(a, a.project()))
    age_all(a, 90)
    a.sync()
    host, start = a if already_here else b, time.time() - 1
    host.restore()

    times = {name: (host.claude_dir / name).stat().st_mtime for name in tree(host.claude_dir)}
    assert times.pop(BACKUP) == (a.claude_dir / BACKUP).stat().st_mtime < start - 89 * DAY
    assert (host.claude_dir / BACKUP).parent.stat().st_mtime > start
    assert [name for name, mtime in times.items() if mtime < start and "memory" not in name] == []


@pytest.mark.parametrize("period", [30, 4])
def test_restoring_all_keeps_their_order_and_stays_clear_of_the_sweep(a, b, period):
    now, ages = time.time(), [0.5, 10, 29, 90, 900]
    for days in ages:
        stamp = datetime.fromtimestamp(now - days * DAY, UTC).isoformat()
        a.write(a.project(), said(a.project(), timestamp=stamp), f"aged-{days}")
    a.sync()
    append(b.claude_dir / "settings.json", line(cleanupPeriodDays=period))
    b.restore_all()

    times = [b.transcript(f"aged-{days}").stat().st_mtime for days in ages]
    assert times == sorted(set(times), reverse=True)
    assert times[0] == pytest.approx(now - 0.5 * DAY, abs=1)
    assert times[-1] > now - period / 2 * DAY


def test_files_are_private_but_a_backup_keeps_the_mode_that_rewind_copies(a, b):
    lay_out(a, whole_session(a, a.project()))
    (a.claude_dir / BACKUP).chmod(0o755)
    a.sync()
    b.restore()

    modes = {path: path.stat().st_mode & 0o777 for path in b.claude_dir.rglob("*")}
    assert modes.pop(b.claude_dir / BACKUP) == 0o755
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}
