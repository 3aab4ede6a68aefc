"""Small typed values in the state database, for those that several modules share."""

from typing import Generic, TypeVar

import msgspec

from sessync.store.catalog import Card
from sessync.sync.local.quick_status import Failure

T = TypeVar("T")


class Fact(msgspec.Struct, Generic[T], frozen=True):
    """A value's place and type. A topic may hold one for each subject, such as a session's id."""

    topic: str
    kind: type[T]
    subject: str = ""

    def of(self, subject: str) -> "Fact[T]":
        return Fact(self.topic, self.kind, self.subject + subject.encode(errors="replace").decode())


STORE_ID = Fact("host", str, "store")
LAST_SUCCESS = Fact("host", float, "last-success")
LAST_ERROR = Fact("host", Failure, "last-error")
NEW_STORE_AT = Fact("host", int, "new-store-at")
"""When the store was found emptied or made anew, until a command has said so."""
STORE_ROOT = Fact("host", tuple[int, int], "store-root")
"""The device and inode of a directory store."""
FAILURE = Fact("failure", Failure)
PULL_FAILURE = Fact("pull-failure", Failure)
WARNING = Fact("warning", str)
FORK = Fact("fork", list[str])
"""The siblings here of a session whose fork is open."""
HEADERS = Fact("headers", bytes)
CARD_WAITING = Fact("card-waiting", Card)
"""A session's newest card, until it is pulled."""
MEMORY_CARD = Fact("memory-card", str)
"""The start of the commit that a memory folder's newest card names, until it is pulled."""
