"""Where a conversation was last spoken in, and how it left the checkout there."""

from typing import TYPE_CHECKING

import msgspec

from sessync.remap.origin import Origin

if TYPE_CHECKING:
    from sessync.store.commit import Header


class Left(msgspec.Struct, frozen=True, omit_defaults=True):
    """A header has one only where its origin doesn't say the same."""

    mark: bytes = b""
    """The conversation that this is true of. A writer that adds to it may have kept the field."""
    host: str = ""
    config_dir: str = ""
    branch: str = ""
    head: str = ""
    edits: dict[str, str] = {}
    """A digest of each uncommitted file, by its path in the checkout. Empty for a deleted one."""

    def is_on(self, origin: Origin) -> bool:
        return (self.host, self.config_dir) == (origin.host, origin.config_dir)


def left_by(header: "Header") -> Left:
    origin, mark = header.origin, header.summary.mark
    if header.left and header.left.mark == mark:
        return header.left
    return Left(mark, origin.host, origin.config_dir, origin.branch, origin.head)
