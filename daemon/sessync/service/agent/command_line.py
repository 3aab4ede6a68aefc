"""The arguments and environment that ``run`` and ``resume`` start Claude Code with."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from sessync.claude.arguments import Arguments
from sessync.claude.hook_settings import SettingsFile, hook_command, hooks_for
from sessync.errors import SessyncError, UsageError
from sessync.service.agent import notices
from sessync.settings import Settings
from sessync.system.files import write_file

KEY_VARIABLES = ("SESSYNC_KEY", "SESSYNC_KEY_FILE")
SHARED_TASKS = (
    "CLAUDE_CODE_TASK_LIST_ID names a task list that sessions share, and that doesn't travel. "
    "Unset it to give each session tasks of its own, which do."
)
_MANIFEST = '{"name": "sessync"}'


class NotFoundError(SessyncError):
    """With the status that a shell would give."""

    exit_code = 127


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return os.path.abspath(path)
    raise NotFoundError(f"Can't run {name!r}: it is not an executable file, nor on PATH.")


def child_environment(settings: Settings, *, with_key: bool = False) -> dict[str, str]:
    """The model can print its environment into a transcript, so sessync's secrets are left out."""
    private = ("SESSYNC_TOKEN", *(() if with_key else KEY_VARIABLES))
    env = {name: value for name, value in os.environ.items() if name not in private}
    # Setting it to the default would make Claude look for .claude.json in another place.
    if "CLAUDE_CONFIG_DIR" in env or settings.claude_dir != settings.home / ".claude":
        env["CLAUDE_CONFIG_DIR"] = str(settings.claude_dir)
    return env


def has_hook(settings: Settings, event: str) -> bool:
    try:
        return event in SettingsFile(settings.claude_dir).installed()
    except UsageError:  # Claude can't read the file either.
        return False


def needs_hook(
    settings: Settings, cwd: str, transcript: Path | None, *, may_be_any: bool = False
) -> bool:
    """Whether a start has something to tell the person or the model, and no hook that would.

    ``may_be_any`` says that the session is yet to be picked.
    """
    if has_hook(settings, "SessionStart"):
        return False
    if may_be_any or notices.are_waiting(settings, cwd):
        return True
    from sessync.remap.note import note_for

    return transcript is not None and note_for(transcript, cwd) is not None


def one_off_hook(executable: str, flags: Sequence[str]) -> str:
    """Settings that hold the ``SessionStart`` hook alone. ``flags`` are the shared options."""
    return json.dumps(hooks_for(hook_command(executable, flags), ["SessionStart"]))


def note_arguments(
    settings: Settings, hook: str, transcript: Path | None, cwd: str, given: Arguments
) -> list[str]:
    """What gives one run of ``claude`` the ``one_off_hook``, if it needs that."""
    if not needs_hook(settings, cwd, transcript):
        return []
    # Claude heeds only the last --settings, while it takes any number of plugins.
    return [plugin_argument(settings, hook)] if given.has_settings else ["--settings", hook]


def plugin_argument(settings: Settings, hook: str) -> str:
    plugin = settings.state_dir / "plugins" / hashlib.sha256(hook.encode()).hexdigest()[:12]
    for name, text in ((".claude-plugin/plugin.json", _MANIFEST), ("hooks/hooks.json", hook)):
        if not (plugin / name).exists():
            write_file(plugin / name, text.encode())
    return f"--plugin-dir={plugin}"


def task_warnings() -> list[str]:
    return [SHARED_TASKS] if os.environ.get("CLAUDE_CODE_TASK_LIST_ID") else []
