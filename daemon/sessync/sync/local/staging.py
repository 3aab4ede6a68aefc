"""Write files beside their places and rename them in, so that each appears whole or not at all."""

import contextlib
import filecmp
import hashlib
import itertools
import shutil
from pathlib import Path

from sessync import log
from sessync.claude.files import LocalSession
from sessync.sync.local.host import Host
from sessync.system.files import make_durable, make_folder


class Staging:
    """Whatever hasn't been installed is removed on exit, with the folders made for it."""

    def __init__(self, host: Host, local: LocalSession) -> None:
        self._host, self._local = host, local
        self._staged: list[Path] = []
        self._made: list[Path] = []
        self._changed: set[Path] = set()

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for path in self._staged:
            path.unlink(missing_ok=True)
        for folder in reversed(self._made if kind else []):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def stage(self, logical: str) -> Path:
        """The name is fixed, so that the next try takes over what a killed one left."""
        place = self._host.claude.path(self._local, logical)
        self._host.claude.require_no_symlink(place)
        for folder in reversed([*itertools.takewhile(lambda p: not p.exists(), place.parents)]):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._changed.add(folder.parent)
            if self._local.id in folder.parts:  # Other restores may be about to use the rest.
                self._made.append(folder)
        name = hashlib.sha256(f"{self._local.id}/{logical}".encode()).hexdigest()[:16]
        self._staged.append(place.with_name(f".{name}.tmp.sessync"))
        self._changed.add(place.parent)
        return self._staged[-1]

    def sync_folders(self) -> None:
        """Make the renames, and the folders that were made for them, survive a power cut."""
        for folder in self._changed:
            make_durable(folder)

    def displace(self, logical: str, staged: Path) -> None:
        """Keep a copy of a local file that the store may lack, before it is replaced."""
        place = self._host.claude.path(self._local, logical)
        if place.is_file() and not filecmp.cmp(place, staged, shallow=False):
            folder = self._host.claude.root / "sessync-displaced" / str(self._host.now_ms())
            copy = folder / self._local.id / logical
            make_folder(copy.parent)
            shutil.copy2(place, copy)
            make_durable(copy)
            make_durable(copy.parent)
            log.warning("kept a replaced local file under sessync-displaced", id=self._local.id)
