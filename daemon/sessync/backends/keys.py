"""Encryption keys: their written form, and where this host keeps them."""

import base64
import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sessync.errors import SessyncError, WrongKeyError
from sessync.settings import Settings
from sessync.system.files import write_file

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_KEY_BYTES = 32
_CHECKSUM_BYTES = 3
_PREFIX = "sessync1-"
_TEXT = re.compile(_PREFIX + "([a-z2-7]{56})")
_MAX_FILE_BYTES = 4096
_REMEDY = "Copy the whole line that `sessync key show` prints on a host that has the key."


@dataclass(frozen=True, slots=True)
class Key:
    """A store's one secret. Each use takes a key of its own from ``derive``."""

    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(_KEY_BYTES))

    @classmethod
    def parse(cls, text: str, source: str = "The key") -> Self:
        """Ignore white space, letter case and a BOM. An error names ``source``, never the text."""
        match = _TEXT.fullmatch("".join(text.replace("\ufeff", "").split()).lower())
        if not match:
            raise WrongKeyError(
                f"{source} is not a sessync key, which is {_PREFIX} and 56 letters and digits. "
                f"{_REMEDY} For a new store, `sessync key new` makes one."
            )
        raw = base64.b32decode(match[1], casefold=True)
        if _checksum(raw[:_KEY_BYTES]) != raw[_KEY_BYTES:]:
            raise WrongKeyError(f"{source} has a typo: its checksum is wrong. {_REMEDY}")
        return cls(raw[:_KEY_BYTES])

    @property
    def text(self) -> str:
        return _PREFIX + base64.b32encode(self.secret + _checksum(self.secret)).decode().lower()

    @property
    def id(self) -> str:
        """Tells keys apart, and is safe to show."""
        return self.derive("key id")[:8].hex()

    def derive(self, purpose: str, salt: bytes | None = None) -> bytes:
        """Return 32 bytes by HKDF-SHA256, unrelated to those for any other purpose or salt."""
        return _hkdf()(salt=salt, info=f"sessync 1 {purpose}".encode()).derive(self.secret)


@functools.cache
def _hkdf() -> "Callable[..., HKDF]":
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return functools.partial(HKDF, SHA256(), length=_KEY_BYTES)


class Keyring:
    """A file for each store id, location and key, so that saving one never replaces another."""

    def __init__(self, keys_dir: Path) -> None:
        self._dir = keys_dir

    def save(self, key: Key, store_id: str, location: str) -> Path:
        """The file holds only the key's line, so it also serves as a ``--key-file``."""
        path = self._dir / f"{_tag(store_id)}-{_tag(location)}-{key.id}.key"
        try:
            write_file(path, f"{key.text}\n".encode())
            os.utime(path, (time.time(),) * 2)  # finer than the kernel's own stamp
        except OSError as error:
            raise SessyncError(
                f"Can't save the key in {self._dir}: {error.strerror}. "
                "Make that folder writable, or set `keys_dir` in the config."
            ) from error
        return path

    def find(self, store_ids: Sequence[str], location: str) -> Key | None:
        """Look by id, then by location, so that a swapped marker can't make a host forget its key.

        Of several that fit equally, the one saved last wins.
        """
        ids, place = {_tag(store_id) for store_id in store_ids}, _tag(location)
        fits = []
        try:
            for path in self._dir.iterdir():
                if match := re.fullmatch(r"(\w+)-(\w+)-\w+\.key", path.name):
                    by_id, by_place = match[1] in ids, match[2] == place
                    if by_id or by_place:
                        fits.append((by_id, by_place, path.stat().st_mtime_ns, path))
        except OSError as error:
            if not os.path.lexists(self._dir) and not isinstance(error, PermissionError):
                return None
            raise WrongKeyError(
                f"Can't read the saved keys in {self._dir}: {error.strerror}. "
                "Check that folder's owner and mode."
            ) from error
        return _read(max(fits)[-1]) if fits else None


def given_key(settings: Settings) -> Key | None:
    """The key that a flag, a variable or the config names, if any does."""
    if settings.key is not None:
        return Key.parse(settings.key, "SESSYNC_KEY")
    return _read(settings.key_file) if settings.key_file else None


def _read(path: Path) -> Key:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        if _PREFIX in str(path).lower():
            raise WrongKeyError(
                "A key was given where a key file's path belongs. Put it in SESSYNC_KEY."
            ) from None
        raise WrongKeyError(
            f"Can't read the key file {path}: {error.strerror}. Check its path, owner and mode."
        ) from error
    return Key.parse(text, f"The text in {path}")


def _checksum(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()[:_CHECKSUM_BYTES]


def _tag(text: str) -> str:
    """A store's id is read from the store, so it is never used as a file name."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
