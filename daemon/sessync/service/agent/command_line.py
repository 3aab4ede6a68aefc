"""The arguments and environment that ``run`` and ``resume`` start Claude Code with."""

import json
import os
import shutil
from pathlib import Path

from sessync.claude.arguments import Arguments
from sessync.claude.hook_settings import SettingsFile, hook_command, hooks_for
from sessync.errors import SessyncError, UsageError
from sessync.remap.note import note_for
from sessync.settings import Settings
from sessync.system.files import write_file

KEY_VARIABLES = ("SESSYNC_KEY", "SESSYNC_KEY_FILE")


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


def note_arguments(
    settings: Settings, executable: str, transcript: Path, cwd: str, given: Arguments
) -> list[str]:
    """What makes one run of ``claude`` hear a moved session's note, if no hook is installed."""
    if has_hook(settings, "SessionStart") or note_for(transcript, cwd) is None:
        return []
    hooks = json.dumps(hooks_for(hook_command(executable), ["SessionStart"]))
    if not given.has_settings:
        return ["--settings", hooks]
    # Claude heeds only the last --settings, while it takes any number of plugins.
    plugin = settings.state_dir / "plugin"
    write_file(plugin / ".claude-plugin/plugin.json", b'{"name": "sessync"}')
    write_file(plugin / "hooks/hooks.json", hooks.encode())
    return [f"--plugin-dir={plugin}"]
