"""Transcripts beyond what the tests' workload makes, and the check on a restored copy."""

import json
from pathlib import Path

from bench.failure import BenchError
from tests.support.machine import Machine
from tests.support.workload import Conversation, OlderConversation

TURN_COMMITS = 20
_BLOCK_BYTES = 20_000_000
_CHUNK_BYTES = 8 << 20
_THIS_BLOCK, _LAST_BLOCK = "\ufffc\ufffc", "\ufffc\ufffd"


class Session(Conversation):
    """A conversation that begins at ``start``, in epoch seconds."""

    def __init__(self, cwd: Path, seed: int, start: float) -> None:
        super().__init__(str(cwd), seed, start)

    def turn(self, commits: int = TURN_COMMITS) -> list[bytes]:
        """One tool step for each commit, with a prompt in the first and an answer in the last."""
        prompt = self._entry("user", {"role": "user", "content": self._text(100)})
        appends = [self.tool_step() for _ in range(commits)]
        answer = self._assistant([{"type": "text", "text": self._text(500)}])
        appends[0] = prompt + appends[0]
        appends[-1] += self._entry("assistant", answer)
        return appends


class OlderSession(Session, OlderConversation):
    """The same, in the lines of older CLIs."""


class _Block(Session):
    """Its uuids start with a placeholder, so that each copy can be given its own."""

    def __init__(self, cwd: Path, seed: int, start: float) -> None:
        self._placeholder = ""
        super().__init__(cwd, seed, start)
        self._placeholder, self._parent = _THIS_BLOCK, _LAST_BLOCK

    def lines(self, size: int) -> tuple[bytes, str]:
        """Return the lines and their last uuid."""
        block = bytearray()
        while len(block) < size:
            block += b"".join(self.turn())
        return bytes(block), self._parent

    def _uuid(self) -> str:
        uuid = super()._uuid()
        return self._placeholder + uuid[4:] if self._placeholder else uuid


def write_huge(machine: Machine, size: int, start: float) -> Path:
    """Write one unbroken conversation at the disk's speed, by repeating a block.

    The block is larger than a commit or a pack, so the repeats don't help compression.
    """
    session = _Block(machine.project(), 0, start)
    block, leaf = session.lines(min(size // 2, _BLOCK_BYTES))
    path, parent = session.path(machine.claude_dir), "null"
    for copy in range(round(size / len(block))):
        digits = f"{copy:04x}"
        linked = block.replace(f'"{_LAST_BLOCK}"'.encode(), parent.encode(), 1)
        append(path, linked.replace(_THIS_BLOCK.encode(), digits.encode()))
        parent = f'"{leaf.replace(_THIS_BLOCK, digits)}"'
    return path


def checkout(machine: Machine, name: str = "app") -> Path:
    """A project with a git remote, as most have. Its cards are filed under that too."""
    return machine.project(f"src/{name}", f"https://example.com/team/{name}.git")


def append(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)


def verify_file(source: Path, copy: Path, old_home: object = "", new_home: object = "") -> None:
    """Require the same bytes, but for the home in each ``cwd``. Uses none of sessync's code."""
    if not copy.is_file():
        raise BenchError(f"{source} was not restored to {copy}.")
    old, new = (f'"cwd":"{home}'.encode() for home in (old_home, new_home))
    with source.open("rb") as expected, copy.open("rb") as found:
        while chunk := expected.read(_CHUNK_BYTES) + expected.readline():
            chunk, start = _remapped(chunk, old, new), found.tell()
            if found.read(len(chunk)) != chunk:
                raise BenchError(f"{copy} differs from {source} after byte {start}.")
        if found.read(1):
            raise BenchError(f"{copy} is longer than {source}.")


def _remapped(lines: bytes, old: bytes, new: bytes) -> bytes:
    """A torn last line is not JSON, and must come back as it was written."""
    whole, newline, last = lines.rpartition(b"\n")
    try:
        json.loads(last)
    except ValueError:
        return whole.replace(old, new) + newline + last
    return lines.replace(old, new)


def verify_restore(writer: Machine, reader: Machine, transcripts: list[Path]) -> None:
    """Require that the reader has these sessions of the writer's, remapped, and no others."""
    copies = {path.name: path for path in reader.transcripts()}
    if sorted(path.name for path in reader.transcripts()) != sorted(p.name for p in transcripts):
        raise BenchError(
            f"{reader.name} has {len(copies)} sessions, which are not the {len(transcripts)} "
            "that it should have."
        )
    for source in transcripts:
        copy = copies[source.name]
        verify_file(source, copy, writer.home, reader.home)
        for side in source.with_suffix("").rglob("*.*"):
            place = copy.parent / side.relative_to(source.parent)
            verify_file(side, place, writer.home, reader.home)
