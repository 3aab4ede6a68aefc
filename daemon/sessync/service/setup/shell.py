"""The ``claude`` shell function, and the line of a start-up file that defines it."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from sessync.claude.arguments import TAKE_FREE_TEXT
from sessync.config.load import named_folder
from sessync.errors import UsageError
from sessync.system.files import rewrite
from sessync.system.macos import is_macos

SHELLS = ("bash", "zsh", "fish")
_OWN_LINE = re.compile(r"^if test -x (?P<rest>.* shell-init .*) # sessync\r?(\n|\Z)", re.MULTILINE)
_TYPED_LINE = re.compile(r"^[^#\n]*sessync'? shell-init ", re.MULTILINE)
_LATER_CLAUDE = re.compile(
    r"""^\s*(alias claude[= ](?!["']?(\w+=\S* +)*claude\b)|function claude[\s({]|claude *\(\))""",
    re.MULTILINE,
)
_LATER_FISH_CLAUDE = re.compile(r"^\s*(alias|function) claude[=\s]", re.MULTILINE)
_CLAUDE_DEFINITION = re.compile(
    r"^[ \t]*(alias claude[= ].*|(function claude(?![\w-])|claude *\(\))"
    r"(.*(\}|; *end)[ \t]*$|(?s:.*?)^(\}|end\b)))",
    re.MULTILINE,
)


def function(shell: str, executable: str, flags: Sequence[str]) -> str:
    """Code that defines the function. ``flags`` are sessync's shared options."""
    source = Path(__file__).with_name("shells") / f"function.{'fish' if shell == 'fish' else 'sh'}"
    take_text = (" " if shell == "fish" else " | ").join(TAKE_FREE_TEXT)
    text = source.read_text().replace("@TAKE_TEXT@", take_text)
    return text.replace("@FETCH@", _join(shell, [executable, "fetch", *flags]))


def users_shell(env: Mapping[str, str]) -> str | None:
    """The login shell, if there is a function for it."""
    name = os.path.basename(env.get("SHELL", ""))
    return name if name in SHELLS else None


class StartupFile:
    """The file that a shell reads whenever a person opens one."""

    def __init__(self, shell: str, home: Path, env: Mapping[str, str]) -> None:
        self.shell, self.path = shell, _startup_path(shell, home, env)
        self._text = os.fsdecode(self.path.read_bytes()) if self.path.exists() else ""

    @property
    def has_function(self) -> bool:
        """By sessync's own line, or by one that a person typed."""
        return bool(_OWN_LINE.search(self._text) or _TYPED_LINE.search(self._text))

    @property
    def executable(self) -> str | None:
        """The program that sessync's own line runs."""
        found = _OWN_LINE.search(self._text)
        return shlex.split(found["rest"].partition("; ")[0])[0] if found else None

    @property
    def is_overridden(self) -> bool:
        """Whether a later line defines ``claude`` anew."""
        found = _OWN_LINE.search(self._text) or _TYPED_LINE.search(self._text)
        later = _LATER_FISH_CLAUDE if self.shell == "fish" else _LATER_CLAUDE
        return bool(found and later.search(self._text, found.end()))

    @property
    def hides_config_dir(self) -> bool:
        """Whether a ``claude`` that runs after the fetch gives Claude a config dir of its own."""
        if re.search(r"^[^#\n]* shell-init .*--claude-dir", self._text, re.MULTILINE):
            return False
        # An alias that leads to the function gives its variables to the fetch too.
        goes_round = _LATER_FISH_CLAUDE if self.shell == "fish" else _LATER_CLAUDE
        found = (match[0] for match in _CLAUDE_DEFINITION.finditer(self._text))
        return any("CLAUDE_CONFIG_DIR" in text and goes_round.match(text) for text in found)

    def install(self, executable: str, flags: Sequence[str]) -> bool:
        """Make sessync's line the last, and return whether that changed the file."""
        if "\n" in "".join([executable, *flags]):
            raise UsageError("A path with a line break can't go in a shell's start-up file.")
        text = _OWN_LINE.sub("", self._text)
        gap = "\n" if text and not text.endswith("\n") else ""
        return self._write(f"{text}{gap}{self.line(executable, flags)}\n")

    def uninstall(self) -> bool:
        """Remove sessync's own line, and return whether there was one."""
        return self._write(_OWN_LINE.sub("", self._text))

    def line(self, executable: str, flags: Sequence[str]) -> str:
        """It does nothing once sessync has been removed."""
        test = f"if test -x {_join(self.shell, [executable])}"
        command = _join(self.shell, [executable, "shell-init", self.shell, *flags])
        if self.shell == "fish":
            return f"{test}; {command} | source; end # sessync"
        return f'{test}; then eval "$({command})"; fi # sessync'

    def _write(self, text: str) -> bool:
        if is_new := text != self._text:
            rewrite(self.path, os.fsencode(text))
            self._text = text
        return is_new


def _startup_path(shell: str, home: Path, env: Mapping[str, str]) -> Path:
    if shell == "fish":
        return named_folder(env, "XDG_CONFIG_HOME", home / ".config") / "fish/config.fish"
    if shell == "zsh":
        return named_folder(env, "ZDOTDIR", home) / ".zshrc"
    if not is_macos():
        return home / ".bashrc"
    # Its terminals start login shells, which read only the first of these that exists.
    profiles = [home / name for name in (".bash_profile", ".bash_login", ".profile")]
    return next(filter(Path.exists, profiles), profiles[0])


def _join(shell: str, words: Sequence[str]) -> str:
    if shell != "fish":
        return shlex.join(words)
    # In fish, a backslash escapes inside single quotes too.
    return " ".join("\\\\".join(map(_quote_part, word.split("\\"))) for word in words)


def _quote_part(text: str) -> str:
    return shlex.quote(text) if text else ""
