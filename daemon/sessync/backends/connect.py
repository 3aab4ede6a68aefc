"""From settings to a backend."""

import os
from pathlib import Path

from sessync.backends.base import Backend
from sessync.settings import Settings


def connect(settings: Settings) -> Backend:
    """Makes no request, and loads only the code for that kind of store."""
    if settings.store.startswith("s3://"):
        from sessync.backends.s3.backend import S3Backend

        return S3Backend(settings)
    from sessync.backends.directory import DirectoryBackend

    return DirectoryBackend(Path(settings.store))


def location(settings: Settings) -> str:
    """The store's identity for local state and saved keys: two servers may share a bucket name."""
    if not settings.store.startswith("s3://"):
        return os.path.realpath(settings.store)
    return f"{settings.store} at {settings.endpoint}" if settings.endpoint else settings.store
