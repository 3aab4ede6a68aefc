"""The arguments of ``claude`` that choose a session."""

import os
import re
from collections.abc import Sequence
from typing import Self

import msgspec

TAKE_FREE_TEXT = ("--system-prompt", "--append-system-prompt", "--name", "-n")
_CHOOSE = re.compile(
    r"(--resume|--session-id|--from-pr|--teleport)(?:=(.*))?|(-p?r)(.+)?", re.DOTALL
)


def is_claude(program: str) -> bool:
    return os.path.basename(program) == "claude"


class Wanted(msgspec.Struct, frozen=True):
    """What a start of Claude Code resumes: the latest session, a named one or a picked one."""

    cwd: str
    continues: bool = False
    resumes: str | None = None
    """An id or a name."""
    interactive: bool = True


class Arguments(msgspec.Struct, frozen=True):
    rest: tuple[str, ...]
    """All of them but ``--continue``."""
    continues: bool
    chooser: str | None
    """Another option that picks the session, such as ``--session-id``."""
    resumes: str | None
    """The value of ``--resume``."""
    has_settings: bool
    prints: bool = False

    def is_interactive(self, *, in_terminal: bool) -> bool:
        """``in_terminal`` is about stdout. With any other, Claude Code acts as with ``-p``."""
        return in_terminal and not self.prints

    def wanted(self, cwd: str, *, in_terminal: bool) -> Wanted | None:
        """``None`` if nothing is resumed. ``--continue`` beats ``--resume``."""
        if not self.continues and self.chooser != "--resume":
            return None
        interactive = self.is_interactive(in_terminal=in_terminal)
        return Wanted(cwd, self.continues, self.resumes, interactive)

    @classmethod
    def parse(cls, args: Sequence[str]) -> Self:
        rest: list[str] = []
        continues, chooser, resumes, has_settings = False, None, None, False
        left, prints = list(args), False
        while left and left[0] != "--":
            arg = left.pop(0)
            prints |= arg in ("--print", "-p", "-pc", "-cp") or arg.startswith("-pr")
            if arg in ("--continue", "-c", "-pc", "-cp"):
                continues = True
                rest += ["-p"] if "p" in arg else []
                continue
            rest.append(arg)
            if arg in TAKE_FREE_TEXT and left:
                rest.append(left.pop(0))
            elif match := _CHOOSE.fullmatch(arg):
                option = match[1] or "--resume"
                # Beside --resume, --session-id only names the copy that --fork-session makes.
                chooser = chooser if chooser == "--resume" else option
                value = match[2] or match[4] or next(iter(left), "")
                if option == "--resume" and value and not value.startswith("-"):
                    resumes = value
            has_settings |= arg.partition("=")[0] == "--settings"
        return cls((*rest, *left), continues, chooser, resumes, has_settings, prints)
