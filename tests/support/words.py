"""Seeded prose, code and logs, with a vocabulary that keeps growing as a real one does.

Passages come from the Python standard library. Invented names are mixed in, a few of them common
and most of them rare, so that a search index gets no easier a job than real sessions give it.
"""

import functools
import random
import re
import sysconfig
from pathlib import Path

_SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]
_RANK_BITS = 22
_NOT_THE_LIBRARY = {"site-packages", "test", "tests", "idlelib", "encodings", "pydoc_data"}
_RENAMED = ("name", "value", "data", "file", "line", "args", "path", "result", "key")
_FOREIGN = ("naïve", "größer", "déjà", "настройка", "設定を確認", "数据库", "✅", "—")
_NAMES_EVERY = 160
"""Characters of prose."""


@functools.cache
def _code() -> str:
    root = Path(sysconfig.get_path("stdlib"))
    packages = [path for path in root.iterdir() if path.name not in _NOT_THE_LIBRARY]
    files = [*root.glob("*.py"), *(file for package in packages for file in package.glob("*.py"))]
    return "".join(file.read_text("utf-8", "replace") for file in sorted(files))


@functools.cache
def _prose() -> str:
    """The comments and docstrings that read as sentences."""
    return " ".join(re.findall(r"(?m)^[ #]*+((?:[A-Za-z'(),.]++ ++){6,}+.*)", _code()))


class Words:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def name(self) -> str:
        """An invented word. Their frequencies follow Zipf's law."""
        rank, word = len(_SYLLABLES) + int(2 ** self._rng.uniform(0, _RANK_BITS)), ""
        while rank:
            rank, digit = divmod(rank, len(_SYLLABLES))
            word += _SYLLABLES[digit]
        return word

    def path(self) -> str:
        folder = self._rng.choice(["src", "src/api", "src/core", "tests", "scripts"])
        return f"{folder}/{self.name()}_{self._rng.choice(_RENAMED)}.py"

    def prose(self, length: int) -> str:
        """Markdown of about ``length`` characters."""
        rng, text = self._rng, self._cut(_prose(), length)
        parts = []
        for start in range(0, length, _NAMES_EVERY):
            word = rng.choice(_FOREIGN) if rng.random() < 0.05 else f"`{self.name()}`"
            before, _, after = text[start : start + _NAMES_EVERY].partition(" ")
            parts += [before, rng.choice([" ", " ", "\n- ", "\n\n"]), word, " ", after]
        return "".join(parts)

    def code(self, length: int) -> str:
        """Python of about ``length`` characters, with some identifiers of its own."""
        text = self._cut(_code(), length)
        for identifier in self._rng.sample(_RENAMED, 3):
            text = text.replace(identifier, self.name())
        return text

    def log(self, lines: int, cwd: str) -> str:
        """A test run's output, with colours, paths, numbers and JSON."""
        rng, path, parts = self._rng, self.path(), []
        for _ in range(lines):
            luck, number = rng.random(), rng.randrange(2000)
            if luck < 0.5:
                parts.append(f"{path}::test_{self.name()} \x1b[32mPASSED\x1b[0m [{number / 20}%]")
            elif luck < 0.8:
                parts.append(f'  File "{cwd}/{path}", line {number}\n{self._cut(_code(), 50)}')
            else:
                request = f"{rng.getrandbits(32):08x}"
                parts.append(f'{{"level":"info","cwd":"{cwd}","id":"{request}","ms":{number}}}')
        return "\n".join(parts)

    def _cut(self, text: str, length: int) -> str:
        start = self._rng.randrange(len(text) - length)
        return text[start : start + length]
