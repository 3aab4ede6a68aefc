"""Disks on which several spellings name one file: macOS ignores case, and how accents are coded."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sessync.system.macos import is_macos


def composed(text: str) -> str:
    """On macOS, text with each accent joined to its letter (NFC). Elsewhere, the text itself."""
    return unicodedata.normalize("NFC", text) if is_macos() else text


def comparable(path: str) -> str:
    """Equal for spellings that this system takes for one path."""
    return _folded(path) if is_macos() else path


def as_cwd(path: str) -> str:
    """A real path as Claude Code spells it when it runs there, however it was typed."""
    if not is_macos():
        return path
    spelled = Path("/")
    for part in Path(path).parts[1:]:
        spelled /= name_on_disk(spelled, part)
    joined = composed(str(spelled))
    return joined if os.path.lexists(joined) or not os.path.lexists(spelled) else str(spelled)


def name_on_disk(folder: Path, name: str) -> str:
    """The spelling that a listing of the folder shows for this name, if the two differ."""
    if not (os.path.lexists(f"{folder}/{name}") and os.path.lexists(f"{folder}/{name.swapcase()}")):
        return name
    try:
        names = os.listdir(folder)
    except OSError:
        return name
    return name if name in names else next((n for n in names if _folded(n) == _folded(name)), name)


def clashing(folder: Path, names: Iterable[str]) -> list[str]:
    """Those of these names that would be one file in this folder, which needn't exist yet."""
    groups = defaultdict(list)
    for name in names:
        groups[_folded(name)].append(name)
    found = sorted(name for group in groups.values() if len(group) > 1 for name in group)
    return found if found and _ignores_case(folder) else []


def _ignores_case(folder: Path) -> bool:
    for place in (folder, *folder.parents):
        if place.exists() and place.name != place.name.swapcase():
            other = place.with_name(place.name.swapcase())
            return other.exists() and other.samefile(place)
    return False


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
