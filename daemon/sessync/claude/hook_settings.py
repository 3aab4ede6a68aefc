"""sessync's entries in Claude Code's ``settings.json``: its hooks and its status line."""

import copy
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sessync.errors import UsageError

NEEDED_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd")
"""Those that every version has installed."""
EVENTS = (*NEEDED_EVENTS, "StopFailure", "Interrupt")
FLUSH_EVENTS = EVENTS[2:]
_REFRESH_SECONDS = 10
_OUR_STATUS_LINE = re.compile(r".* statusline( .*)? # sessync", re.DOTALL)
_TIMEOUT_SECONDS = 10
_OURS = re.compile(r".* hooks handle( .*)? \|\| true # sessync", re.DOTALL)

Json = dict[str, Any]


def hook_command(executable: str, flags: Sequence[str] = ()) -> str:
    """Status 2 would block a prompt, so not even a usage error may show in the status."""
    return f"{shlex.join([executable, 'hooks', 'handle', *flags])} || true # sessync"


def status_line_command(executable: str, flags: Sequence[str] = ()) -> str:
    return f"{shlex.join([executable, 'statusline', *flags])} # sessync"


def hooks_for(command: str, events: Iterable[str]) -> Json:
    """A settings document that holds only these hooks."""
    return {"hooks": {event: [_group(command)] for event in events}}


class SettingsFile:
    def __init__(self, claude_dir: Path) -> None:
        self.path = claude_dir / "settings.json"
        try:
            self._text = self.path.read_bytes().decode() if self.path.exists() else ""
            self._settings: Json = json.loads(self._text.lstrip("\ufeff").strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise self._unusable(f"is not valid JSON in UTF-8 ({error})") from None
        if not isinstance(self._settings, dict):
            raise self._unusable("does not hold a JSON object")
        hooks = self._settings.get("hooks", {})
        if not isinstance(hooks, dict) or any(type(hooks.get(e, [])) is not list for e in EVENTS):
            raise self._unusable('needs a list for each event under "hooks"')

    @property
    def hooks_are_disabled(self) -> bool:
        return self._settings.get("disableAllHooks") is True

    @property
    def status_line(self) -> str | None:
        """The status line's command, if it is sessync's."""
        match self._settings.get("statusLine"):
            case {"command": str(command)} if _OUR_STATUS_LINE.fullmatch(command):
                return command
        return None

    @property
    def has_own_status_line(self) -> bool:
        return self._settings.get("statusLine") is not None and self.status_line is None

    def with_status_line(self, command: str | None) -> bytes | None:
        """The file with this status line, or none. ``None`` if it has that, or the user's own."""
        if self.has_own_status_line or self.status_line == command:
            return None
        settings = dict(self._settings)
        if command:
            usual = {"type": "command", "refreshInterval": _REFRESH_SECONDS}
            settings["statusLine"] = (settings.get("statusLine") or usual) | {"command": command}
        else:
            del settings["statusLine"]
        return self._in_own_style(settings)

    def installed(self) -> dict[str, str]:
        """sessync's command for each event that has one."""
        hooks = self._settings.get("hooks", {})
        return {
            event: hook["command"]
            for event in EVENTS
            for group in hooks.get(event, ())
            for hook in _own_hooks(group)
        }

    def with_command(self, command: str | None) -> bytes | None:
        """The file with this command as sessync's only one, or ``None`` if that changes nothing."""
        settings = copy.deepcopy(self._settings)
        hooks = settings.setdefault("hooks", {})
        for event in EVENTS:
            groups = hooks.get(event, [])
            own = [hook["command"] for group in groups for hook in _own_hooks(group)]
            if own != ([command] if command else []):
                hooks[event] = [*_without_own(groups), *([_group(command)] if command else [])]
                if not hooks[event]:
                    del hooks[event]
        if hooks == self._settings.get("hooks", {}):
            return None
        if not hooks:
            del settings["hooks"]
        return self._in_own_style(settings)

    def _in_own_style(self, settings: Json) -> bytes:
        indent = re.search(r"^[ \t]+(?=\")", self._text, re.MULTILINE)
        text = json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False)
        text += "" if self._text.endswith("}") else "\n"
        text = text.replace("\n", "\r\n") if "\r\n" in self._text else text
        bom = "\ufeff" if self._text.startswith("\ufeff") else ""
        return (bom + text).encode(errors="backslashreplace")

    def _unusable(self, problem: str) -> UsageError:
        return UsageError(f"{self.path} {problem}. Correct it, and try again.")


def _group(command: str) -> Json:
    return {"hooks": [{"type": "command", "command": command, "timeout": _TIMEOUT_SECONDS}]}


def _own_hooks(group: object) -> list[Json]:
    match group:
        case {"hooks": list(hooks)}:
            commands = (hook for hook in hooks if isinstance(hook, dict))
            return [hook for hook in commands if _OURS.fullmatch(str(hook.get("command")))]
    return []


def _without_own(groups: list[Any]) -> Iterator[Any]:
    for group in groups:
        if not (own := _own_hooks(group)):
            yield group
        elif others := [hook for hook in group["hooks"] if hook not in own]:
            yield {**group, "hooks": others}
