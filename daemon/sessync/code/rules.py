"""What may go into a snapshot."""

import fnmatch
import functools
import itertools
import os
import re
from pathlib import Path

import msgspec

from sessync.system.files import open_own

MAX_FILE_BYTES = 50_000_000
MAX_SNAPSHOT_BYTES = 200_000_000
SECRET_PATTERNS = (
    *(".env*", "*.env", ".dev.vars", "*.tfvars", "*.tfstate", "*.tfstate.*"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".ssh/", ".gnupg/", ".aws/", ".kube/"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials", "kubeconfig"),
    *("credentials", ".credentials", ".secrets", ".secrets/", "*.secret"),
    *("client_secret*.json", "service*account*.json"),
    *(
        f"{stem}.{suffix}"
        for stem in ("*credentials", "*secrets", "secret")
        for suffix in ("json", "yaml", "yml", "toml", "ini", "txt", "csv")
    ),
)
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\n)+([A-Za-z0-9+/]{40}|Proc-Type|Version)"
)
_SNIFFED_BYTES = 8192


class Rules(msgspec.Struct, frozen=True):
    """The limits, and which untracked files count as secrets.

    ``secrets`` is read after ``SECRET_PATTERNS``, and the last pattern that matches decides. A
    pattern is a glob in any letter case, and ``!`` before it lets a file travel. It is held against
    the file's name, or its folders' names if it ends with ``/``. With a ``/`` elsewhere, it is a
    path from the top. A file that no pattern matches is a secret if it holds a private key.
    """

    max_file_bytes: int = MAX_FILE_BYTES
    max_snapshot_bytes: int = MAX_SNAPSHOT_BYTES
    secrets: tuple[str, ...] = ()

    @property
    def max_object_bytes(self) -> int:
        """The largest pack, or object in one, that is accepted from the store."""
        return 2 * max(self.max_snapshot_bytes, MAX_SNAPSHOT_BYTES)

    @property
    def max_unpacked_bytes(self) -> int:
        """How far a snapshot's packs, or the files that it writes, may expand."""
        return 10 * self.max_object_bytes

    def is_secret(self, top: Path, path: bytes) -> bool:
        text = os.fsdecode(path)
        for pattern in reversed((*SECRET_PATTERNS, *self.secrets)):
            if _matches(pattern.removeprefix("!"), text):
                return not pattern.startswith("!")
        try:
            with open_own(top / text) as file:
                return bool(_PRIVATE_KEY.search(file.read(_SNIFFED_BYTES) or b""))
        except OSError:  # A symlink, or a file that can't be saved anyway.
            return False


def _matches(pattern: str, path: str) -> bool:
    glob, folders_only, from_top = _compile(pattern)
    names = path.split("/")
    if from_top:
        names = list(itertools.accumulate(names, "{}/{}".format))
    elif not folders_only:
        return bool(glob.match(names[-1]))
    return any(map(glob.match, names[:-1] if folders_only else names))


@functools.cache
def _compile(pattern: str) -> tuple[re.Pattern[str], bool, bool]:
    glob = pattern.removeprefix("./").removeprefix("**/").strip("/")
    from_top = "/" in glob or pattern.startswith(("/", "./"))
    return re.compile(fnmatch.translate(glob), re.IGNORECASE), pattern.endswith("/"), from_top
