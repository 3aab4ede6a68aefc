"""The settings by which Claude Code keeps memory and plans outside its config dir."""

import contextlib
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from sessync.claude.entries import load
from sessync.claude.listings import names_in
from sessync.system.macos import is_macos

_MANAGED = Path("/etc/claude-code")
_MANAGED_ON_MACOS = Path("/Library/Application Support/ClaudeCode")
_SHORTEST = 3


def configured_memory(config_dir: Path, home: str, cwd: str, root: str) -> str:
    """The folder that the settings name for a session in ``cwd``, or else empty text.

    ``root`` is its repository, if it has one. With no ``cwd``, this gives the folder that all
    projects share. The first file with the setting decides, even if Claude Code rejects its value.
    """
    value = _setting("autoMemoryDirectory", config_dir, cwd, root)
    return _as_folder(value, home) if value else ""


def plans_folder(config_dir: Path, cwd: str, root: str) -> Path:
    """Where a session in ``cwd`` plans. ``plansDirectory`` must be inside the project."""
    value = _setting("plansDirectory", config_dir, cwd, root)
    folder = Path(os.path.normpath(os.path.join(cwd, value)))
    return folder if value and folder.is_relative_to(cwd) else config_dir / "plans"


def _settings_files(config_dir: Path, cwd: str, root: str) -> Iterator[str]:
    managed = _MANAGED_ON_MACOS if is_macos() else _MANAGED
    drop_ins = f"{managed}/managed-settings.d"
    for name in sorted(names_in(drop_ins), reverse=True):
        if name.endswith(".json") and not name.startswith("."):
            yield f"{drop_ins}/{name}"
    yield f"{managed}/managed-settings.json"
    if root and os.path.exists(f"{root}/.git"):
        yield f"{root}/.claude/settings.local.json"
    if cwd.startswith("/"):
        yield f"{cwd}/.claude/settings.local.json"
        yield f"{cwd}/.claude/settings.json"
    yield f"{config_dir}/settings.json"


def _setting(name: str, config_dir: Path, cwd: str, root: str) -> str:
    for file in filter(os.path.isfile, _settings_files(config_dir, cwd, root)):
        with contextlib.suppress(OSError):
            settings = load(Path(file).read_bytes())
            if isinstance(settings, dict) and isinstance(value := settings.get(name), str):
                return value
    return ""


def _as_folder(value: str, home: str) -> str:
    if value.startswith("~/"):
        below = os.path.normpath(value[2:].lstrip("/") or ".")
        value = "" if below.split("/")[0] in (".", "..") else f"{home}/{below}"
    folder = unicodedata.normalize("NFC", os.path.normpath(value))
    is_usable = folder.startswith("/") and not re.search("^//|[\0\ud800-\udfff]", folder)
    return folder if is_usable and len(folder) >= _SHORTEST else ""
