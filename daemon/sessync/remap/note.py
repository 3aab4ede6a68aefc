"""The note that tells the model where a moved session's memory, saved results and plan are.

A transcript's recorded system prompt and tool results name the old folders, and may not be changed.
Whether the note is due is read from the transcript alone, so it needs no state and no store.
"""

import functools
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sessync.claude.entries import MAX_LINE_BYTES, parse
from sessync.claude.folders import folder_name
from sessync.claude.memory_setting import configured_memory, plans_folder
from sessync.remap.git import find_checkout, memory_root

_NOTE = re.compile(rb"\[sessync, move (\d{1,9})\] ")
_MEMORY = re.compile(rb"projects[/\\]+[^/\\]+[/\\]+memory|file-based memory at `")
_SAVED_RESULT = re.compile(rb"tool-results[/\\]+([\w.-]*\w)")
_PLAN = re.compile(rb'"planFilePath":"([^"]*[/\\]([\w.-]+\.md))"')
_PLAN_IS_NOW = "Its plan file is now"


def note_for(
    transcript: Path,
    project: str,
    *,
    compacted: bool = False,
    shown: Callable[[Path], Path] = lambda path: path,
) -> str | None:
    """``None`` if the model already knows the right folders. Compacting makes it forget a note.

    ``shown`` gives a path as Claude Code sees it, where that differs, as beside a sidecar.
    """
    memory, plans = map(shown, _folders(transcript, project))
    results = shown(saved_in := transcript.with_suffix("") / "tool-results")
    text = (
        f"This session has moved. Its memory directory is now `{memory}/`: read and write memory "
        f"there, whatever path was given earlier. Its saved tool results are now in `{results}/`, "
        "under the same file names."
    )
    saved = {os.fsencode(path.name) for path in saved_in.glob("*")}
    moves, last_note, stale_memory, stale_results = 0, b"", False, False
    plan, has_plan_moved = None, False
    loaded = functools.cache(lambda: _loaded_uuids(transcript))
    for line in _lines(transcript):
        if b'"planFilePath":' in line and (match := _PLAN.search(line)):
            plan = plans / match[2].decode()
            has_plan_moved |= match[1] != _as_json(str(plan))
        if b'"type":"hook_additional_context"' in line and (match := _NOTE.search(line)):
            moves = max(moves, int(match[1]))
            if not (entry := parse(line)) or not entry.uuid or entry.uuid in loaded():
                last_note = line
            has_plan_moved |= _PLAN_IS_NOW.encode() in line
        elif b'"subtype":"compact_boundary"' in line:
            last_note = b""
        elif b'"type":"prompt_snapshot"' in line and _MEMORY.search(line):
            stale_memory = _as_json(str(memory)) not in line
        elif saved and not stale_results and saved.intersection(_SAVED_RESULT.findall(line)):
            # The path that the CLI acts on was remapped, and the one that the model reads was not.
            stale_results = _cites_elsewhere(line, saved, _as_json(f"{results.parent}/"))
    if plan and has_plan_moved:
        text += f" {_PLAN_IS_NOW} `{plan}`."
    if last_note and not compacted:
        is_due = _as_json(text) not in last_note
    else:
        is_due = stale_memory or stale_results or has_plan_moved
    # The CLI drops a note that it has seen before, so a session that returns needs new words.
    return f"[sessync, move {moves + 1}] {text}" if is_due else None


def _loaded_uuids(transcript: Path) -> set[str]:
    """The lines of the branch that the CLI goes on from. A catch-up or a rewind leaves others."""
    parents: dict[str, str | None] = {}
    leaf = None
    for entry in filter(None, map(parse, _lines(transcript))):
        if entry.type == "last-prompt" and entry.leaf_uuid in parents:
            leaf = entry.leaf_uuid
        elif entry.uuid and not entry.is_sidechain:
            parents[entry.uuid] = entry.parent_uuid
            leaf = entry.uuid if entry.is_message else leaf
    loaded = {leaf}
    for uuid, parent in parents.items():  # What hangs from the leaf is loaded too.
        if parent in loaded:
            loaded.add(uuid)
    while leaf in parents:
        loaded.add(leaf := parents.pop(leaf))
    return set(filter(None, loaded))


def _cites_elsewhere(line: bytes, saved: set[bytes], here: bytes) -> bool:
    cited = (match for match in _SAVED_RESULT.finditer(line) if match[1] in saved)
    return any(not line.endswith(here, 0, match.start()) for match in cited)


def _folders(transcript: Path, project: str) -> tuple[Path, Path]:
    """Those of the memory and of the plans."""
    folder, project = transcript.parent, os.path.realpath(project)
    checkout, config_dir = find_checkout(project), folder.parent.parent
    root = str(memory_root(checkout)) if checkout else ""
    if folder.name != os.environ.get("CLAUDE_CODE_PROJECT_DIR_NAME"):
        folder = folder.parent / folder_name(root or project)
    memory = configured_memory(config_dir, str(Path.home()), project, root) or folder / "memory"
    return Path(memory), plans_folder(config_dir, project, root)


def _lines(transcript: Path) -> Iterator[bytes]:
    if transcript.is_file():
        with transcript.open("rb") as file:
            yield from iter(lambda: file.readline(MAX_LINE_BYTES), b"")


def _as_json(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="backslashreplace")
