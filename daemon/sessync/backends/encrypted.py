"""Client-side encryption around any backend.

An object is: magic and version (8) | key id (8) | salt (16) | nonce (12) | ciphertext | tag (16).
The cipher is AES-256-GCM, under a key derived for that object from its salt, so GCM's limit on
random nonces under one key is never near. The head and the object's name are associated data.
"""

import contextlib
import os
import struct
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sessync.backends.base import PAGE_SIZE, Backend, Page
from sessync.backends.keys import Key
from sessync.errors import DamagedError, NewerDataError, WrongKeyError

_MAGIC = b"sessync\x01"
_SALT_BYTES = 16
_NONCE_BYTES = 12
_HEAD = struct.Struct(f"8s8s{_SALT_BYTES}s{_NONCE_BYTES}s")
OVERHEAD_BYTES = _HEAD.size + 16


class EncryptedBackend:
    """Hides and authenticates bodies. Names pass through, so callers keep secrets out of them."""

    def __init__(self, inner: Backend, key: Key) -> None:
        self._inner = inner
        self._key_id = bytes.fromhex(key.id)
        self._data_key = Key(key.derive("data"))

    def put(self, name: str, data: bytes) -> None:
        salt, nonce = os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
        head = _HEAD.pack(_MAGIC, self._key_id, salt, nonce)
        self._inner.put(name, head + self._cipher(salt).encrypt(nonce, data, head + name.encode()))

    def get(self, name: str) -> bytes:
        sealed = self._inner.get(name)
        if (
            sealed.startswith(_MAGIC[:-1])
            and sealed[: len(_MAGIC)] > _MAGIC
            and not self._opens(sealed, name)
        ):
            raise NewerDataError(f"The object {name} is from a newer sessync. Upgrade sessync.")
        if len(sealed) < OVERHEAD_BYTES or not sealed.startswith(_MAGIC):
            raise _damaged(name, "is cut short or is not encrypted")
        _, key_id, salt, nonce = _HEAD.unpack_from(sealed)
        # Trying our own id, whatever the object says, tells a damaged id from another key's.
        head = _HEAD.pack(_MAGIC, self._key_id, salt, nonce)
        body = memoryview(sealed)[_HEAD.size :]
        try:
            data = self._cipher(salt).decrypt(nonce, body, head + name.encode())
        except InvalidTag:
            if key_id == self._key_id:
                raise _damaged(name, "was altered, cut short or moved") from None
            raise WrongKeyError(
                f"The object {name} needs the key with id {key_id.hex()}, and this host's is "
                f"{self._key_id.hex()}. Bring the store's key here with `sessync key import`."
            ) from None
        if key_id != self._key_id:
            raise _damaged(name, "was altered")
        return data

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        return self._inner.list(prefix, after=after, limit=limit, shallow=shallow)

    def delete(self, names: Sequence[str]) -> None:
        self._inner.delete(names)

    def now(self) -> float:
        return self._inner.now()

    def close(self) -> None:
        self._inner.close()

    def _opens(self, sealed: bytes, name: str) -> bool:
        """Whether this version sealed it, so that a higher version byte is a flipped bit."""
        with contextlib.suppress(InvalidTag, struct.error):
            *_, salt, nonce = _HEAD.unpack_from(sealed)
            head = _HEAD.pack(_MAGIC, self._key_id, salt, nonce)
            self._cipher(salt).decrypt(nonce, sealed[_HEAD.size :], head + name.encode())
            return True
        return False

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(self._data_key.derive("object", salt))


def _damaged(name: str, problem: str) -> DamagedError:
    return DamagedError(f"The object {name} {problem}. Run `sessync check` to see what it affects.")
