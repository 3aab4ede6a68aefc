"""Client-side encryption around any backend.

An object is: magic and version (8) | key id (8) | salt (16) | nonce (12) | ciphertext | tag (16).
The cipher is AES-256-GCM, under a key derived for that object from its salt, so GCM's limit on
random nonces under one key is never near. The head and the object's name are associated data.
"""

import contextlib
import os
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sessync.backends.base import Backend, Wrapper
from sessync.backends.keys import Key
from sessync.errors import DamagedError, NewerDataError, WrongKeyError

_MAGIC = b"sessync\x01"
_SALT_BYTES = 16
_NONCE_BYTES = 12
_HEAD = struct.Struct(f"8s8s{_SALT_BYTES}s{_NONCE_BYTES}s")
OVERHEAD_BYTES = _HEAD.size + 16


class EncryptedBackend(Wrapper):
    """Hides and authenticates bodies. Names pass through, so callers keep secrets out of them."""

    def __init__(self, inner: Backend, key: Key) -> None:
        super().__init__(inner)
        self._key_id = bytes.fromhex(key.id)
        self._data_key = Key(key.derive("data"))

    def put(self, name: str, data: bytes) -> None:
        salt, nonce = os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
        head = _HEAD.pack(_MAGIC, self._key_id, salt, nonce)
        self._inner.put(name, head + self._cipher(salt).encrypt(nonce, data, head + name.encode()))

    def get(self, name: str) -> bytes:
        sealed = self._inner.get(name)
        data = self._opened(sealed, name)
        if data is None and sealed.startswith(_MAGIC[:-1]) and sealed[: len(_MAGIC)] > _MAGIC:
            raise NewerDataError(f"The object {name} is from a newer sessync. Upgrade sessync.")
        if len(sealed) < OVERHEAD_BYTES or not sealed.startswith(_MAGIC):
            raise _damaged(name, "is cut short or is not encrypted")
        _, key_id, *_ = _HEAD.unpack_from(sealed)
        if data is None:
            if key_id == self._key_id:
                raise _damaged(name, "was altered, cut short or moved")
            raise WrongKeyError(
                f"The object {name} needs the key with id {key_id.hex()}, and this host's is "
                f"{self._key_id.hex()}. Bring the store's key here with `sessync key import`."
            )
        if key_id != self._key_id:
            raise _damaged(name, "was altered")
        return data

    def _opened(self, sealed: bytes, name: str) -> bytes | None:
        """Decrypt as this version and key, whatever the object says of either.

        That tells a flipped bit in its head from a newer version's object, or another key's.
        """
        with contextlib.suppress(InvalidTag, struct.error):
            *_, salt, nonce = _HEAD.unpack_from(sealed)
            head = _HEAD.pack(_MAGIC, self._key_id, salt, nonce)
            body = memoryview(sealed)[_HEAD.size :]
            return self._cipher(salt).decrypt(nonce, body, head + name.encode())
        return None

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(self._data_key.derive("object", salt))


def _damaged(name: str, problem: str) -> DamagedError:
    return DamagedError(f"The object {name} {problem}. Run `sessync check` to see what it affects.")
