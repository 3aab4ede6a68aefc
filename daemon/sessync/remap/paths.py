"""Absolute paths as any host spells them, compared and mapped by whole components."""

import functools
import re
from collections.abc import Iterable

from sessync.system.spelling import comparable

_WINDOWS = re.compile(r"[A-Za-z]:([\\/]|$)|\\\\")
_WSL_DRIVE = re.compile(r"/mnt/([a-z])(?=/|$)")


def is_windows(path: str) -> bool:
    return bool(_WINDOWS.match(path))


def is_absolute(path: str) -> bool:
    return path.startswith("/") or is_windows(path)


@functools.lru_cache(256)
def identity(path: str) -> tuple[str, ...]:
    """Equal for spellings of one place, such as ``C:\\Work``, ``c:/work`` and ``/mnt/c/work``."""
    parts = _components(path)
    if not is_windows(path) and not _WSL_DRIVE.match(path):
        return tuple(parts)
    return tuple(part.casefold().replace("wsl.localhost", "wsl$") for part in parts)


def relative(path: str, base: str) -> list[str] | None:
    """The components of ``path`` below ``base``, or ``None`` if it lies elsewhere."""
    if not base or not is_absolute(path):
        return None
    if _WSL_DRIVE.match(path) and base.rstrip("/") in ("", "/mnt"):  # These lie above the drives.
        return list(filter(None, path.removeprefix(base).split("/")))
    prefix, whole = identity(comparable(base)), identity(comparable(path))
    return _components(path)[len(prefix) :] if whole[: len(prefix)] == prefix else None


def respell(path: str, old_base: str, new_base: str) -> str:
    """A relative path, with the separators of the system that it has moved to."""
    if not (old_base and new_base) or is_windows(old_base) == is_windows(new_base):
        return path
    return path.replace("/", "\\") if is_windows(new_base) else path.replace("\\", "/")


def join(base: str, parts: Iterable[str]) -> str:
    """Join with the separator of the system that ``base`` is from."""
    separator = "\\" if is_windows(base) else "/"
    joined = separator.join([base.rstrip("\\/" if is_windows(base) else "/"), *parts])
    return joined + separator if re.fullmatch("|[A-Za-z]:", joined) else joined


def strip_suffix(path: str, parts: list[str]) -> str | None:
    """The directory that gives ``path`` when joined with ``parts``."""
    separator = r"[\\/]+" if is_windows(path) else "/+"
    match = re.fullmatch("(.+)" + "".join(separator + re.escape(p) for p in parts), path, re.DOTALL)
    return match[1] if match else None


class PathMap:
    """Rules from one host's directories to another's. The longest match wins, then the first."""

    def __init__(self, rules: Iterable[tuple[str, str]]) -> None:
        usable = [(source, target) for source, target in rules if source and target]
        self._rules = sorted(usable, key=lambda rule: -len(identity(rule[0])))

    def __call__(self, path: str) -> str | None:
        for source, target in self._rules:
            if (parts := relative(path, source)) is not None:
                return path if source == target else join(target, parts)
        return None


def _components(path: str) -> list[str]:
    if drive := _WSL_DRIVE.match(path):
        return [f"{drive[1]}:", *filter(None, path[drive.end() :].split("/"))]
    if is_windows(path):
        path = path.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\")
        share = ["\\\\"] if path.startswith("\\\\") else []
        return [*share, *filter(None, re.split(r"[\\/]", path))]
    return ["/", *filter(None, path.split("/"))]
