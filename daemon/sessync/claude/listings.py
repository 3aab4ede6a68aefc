"""Listings of folders that hold a file for every session, kept while a folder is unchanged.

Without them, mirroring N sessions would list N names N times.
"""

import os
import re
import time

Groups = dict[str, list[str]]

_SETTLED_NS = 2_000_000_000
"""The coarsest tick of a file system's clock. A change within one may leave the time as it is."""


class Listings:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[tuple[int, int], Groups]] = {}

    def grouped(self, directory: str, pattern: re.Pattern[str]) -> Groups:
        """The ``name`` of each match in a folder, by its ``key``. A folder has one pattern."""
        try:
            info = os.stat(directory)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        stamp = info.st_ino, info.st_ctime_ns
        if (kept := self._kept.get(directory)) and kept[0] == stamp:
            return kept[1]
        is_settled = time.time_ns() - info.st_ctime_ns > _SETTLED_NS
        groups: Groups = {}
        for match in filter(None, map(pattern.fullmatch, names_in(directory))):
            groups.setdefault(match["key"], []).append(match["name"])
        if is_settled:
            self._kept[directory] = stamp, groups
        return groups


def names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
