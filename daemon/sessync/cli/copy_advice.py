"""The ``sessync copy`` line that ``init`` prints when it leaves a store that holds sessions."""

import contextlib
import os
import shlex

from sessync.backends.base import pages
from sessync.backends.connect import connect, location
from sessync.cli import options
from sessync.config import load_settings
from sessync.errors import StoreUnavailableError, UsageError
from sessync.settings import Settings
from sessync.store.names import Segment, parse_name


def advice(new: Settings) -> str | None:
    """Call it before the config is changed. The command is for the config as it will be then."""
    if not (old := _previous(new)):
        return None
    try:
        if not _holds_sessions(old):
            return None
        start = f"{old.store}, the store until now, holds sessions. This brings them over"
    except StoreUnavailableError:
        start = f"{old.store}, the store until now, can't be read. This brings what it holds"
    return f"{start}:\n{shlex.join(_command(old, new))}"


def _previous(new: Settings) -> Settings | None:
    """The store that commands have used: without ``--store``, and else without its variable too."""
    without_variable = {name: text for name, text in os.environ.items() if name != "SESSYNC_STORE"}
    for env in (os.environ, without_variable):
        with contextlib.suppress(UsageError):
            old = load_settings(config=new.config_file, env=env, config_may_be_missing=True)
            if location(old) != location(new):
                return old
    return None


def _holds_sessions(settings: Settings) -> bool:
    with contextlib.closing(connect(settings)) as backend:
        names = (name for page in pages(backend, "sessions/", first=20) for name in page.names)
        return any(isinstance(parse_name(name.rpartition("/")[2]), Segment) for name in names)


def _command(old: Settings, new: Settings) -> list[str]:
    words = ["sessync", "copy", new.store, "--store", old.store]
    if "config" in options.given_flags():
        words += ["--config", str(new.config_file)]
    # What the config will say has to be taken back for the source, and so repeated for the copy.
    unset = {
        "endpoint": f"https://s3.{old.region or 'us-east-1'}.amazonaws.com",
        "region": "us-east-1",
        "profile": "default",
    }
    changed = ["key_file"] if old.key_file else []
    for name in [*unset, *changed] if old.store.startswith("s3://") else changed:
        before, after = getattr(old, name), getattr(new, name)
        if before != after:
            flag = name.replace("_", "-")
            words += [f"--{flag}", str(before or unset[name])]
            words += [f"--to-{flag}", str(after)] if after else []
    return words
