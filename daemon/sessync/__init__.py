"""Mirror Claude Code sessions to object storage, and resume them on any host."""

from typing import TYPE_CHECKING

from sessync.errors import (
    AccessDeniedError,
    DamagedError,
    NoSuchSessionError,
    SessionLiveError,
    SessyncError,
    StoreUnavailableError,
    UsageError,
    WrongKeyError,
)

__version__ = "0.2.0"
__all__ = [
    "AccessDeniedError",
    "DamagedError",
    "Flushed",
    "NoSuchSessionError",
    "Restored",
    "SearchHit",
    "Searched",
    "SessionInfo",
    "SessionLiveError",
    "SessyncError",
    "StoreUnavailableError",
    "UsageError",
    "WrongKeyError",
    "flush",
    "list_sessions",
    "restore",
    "search",
]

if TYPE_CHECKING:
    from sessync.api import (
        Flushed,
        Restored,
        Searched,
        SearchHit,
        SessionInfo,
        flush,
        list_sessions,
        restore,
        search,
    )
else:

    def __getattr__(name: str) -> object:
        """Load the API on first use, so that ``sessync --help`` doesn't wait for it."""
        if name not in __all__:
            raise AttributeError(f"module 'sessync' has no attribute {name!r}")
        import sessync.api

        return getattr(sessync.api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
