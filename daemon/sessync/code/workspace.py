"""What every step of a save or an apply works with."""

import msgspec

from sessync.code.disk import Disk
from sessync.code.folders import Folders
from sessync.code.repository import Repository
from sessync.code.rules import Rules


class Workspace(msgspec.Struct, frozen=True):
    """A checkout whose turn has been taken, so that ``folders.scratch`` is there."""

    repository: Repository
    folders: Folders
    rules: Rules

    @property
    def disk(self) -> Disk:
        """The checkout's files."""
        return Disk(self.repository.top, self.repository.hash_name)
