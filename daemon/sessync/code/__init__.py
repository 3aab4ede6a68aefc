"""Carry a git checkout's unpushed commits and uncommitted work to another host.

This package knows git and the local disk. Its caller stores each ``Snapshot`` with its pack, and
gives them back. ``Checkout`` is the way in.
"""

from sessync.code.apply import Applied
from sessync.code.checkout import Checkout
from sessync.code.errors import (
    CodeError,
    InTheWayError,
    MissingBaseError,
    NoCheckoutError,
    RefusedError,
)
from sessync.code.incoming import Load
from sessync.code.rules import Rules
from sessync.code.snapshot import Snapshot
from sessync.code.watch import Watch

__all__ = [
    "Applied",
    "Checkout",
    "CodeError",
    "InTheWayError",
    "Load",
    "MissingBaseError",
    "NoCheckoutError",
    "RefusedError",
    "Rules",
    "Snapshot",
    "Watch",
]
