"""Small typed values in the state database, for those that several modules share."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from sessync.store.catalog import Card

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Fact(Generic[T]):
    """A value's place and type. A topic may hold one for each subject, such as a session's id."""

    topic: str
    kind: type[T]
    subject: str = ""

    def of(self, subject: str) -> "Fact[T]":
        return Fact(self.topic, self.kind, self.subject + subject.encode(errors="replace").decode())


class Failure(msgspec.Struct, frozen=True):
    time: float
    message: str


STORE_ID = Fact("host", str, "store")
LAST_SUCCESS = Fact("host", float, "last-success")
LAST_ERROR = Fact("host", Failure, "last-error")
FAILURE = Fact("failure", Failure)
WARNING = Fact("warning", str)
FORK = Fact("fork", list[str])
"""The siblings here of a forked session."""
HEADERS = Fact("headers", bytes)
CARD_WAITING = Fact("card-waiting", Card)
"""The card of a session that has no place here yet."""
