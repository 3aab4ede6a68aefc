"""``sessync copy``"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sessync import log
from sessync.backends.connect import connect
from sessync.cli import options, output
from sessync.config import load_settings, values
from sessync.errors import UsageError
from sessync.ops.copy.job import Job, Report
from sessync.ops.copy.run import copy_store
from sessync.ops.copy.stores import remember_dest, require_not_vanished, settle_keys
from sessync.settings import Settings
from sessync.store.key_setup import set_up_encrypted
from sessync.store.store import Store
from sessync.sync.local.host import Host
from sessync.text import counted

_LOG_SECONDS = 10


@click.command("copy")
@click.argument("dest", metavar="DEST")
@options.text("--to-key-file", "FILE", "Encrypt DEST with this key. `sessync key new` makes one.")
@options.text("--to-endpoint", "URL", "DEST's S3 endpoint, if it is not the source's.")
@options.text("--to-region", "NAME", "DEST's S3 region, likewise.")
@options.text("--to-profile", "NAME", "DEST's AWS profile, likewise.")
@click.option("--delete", is_flag=True, help="Also remove what was deleted from the source since.")
@click.option("--verify", is_flag=True, help="Also read earlier copies' sessions, and mend them.")
@click.option("--anew", is_flag=True, help="Start again where an earlier copy has gone.")
@options.dry_run_option
@options.json_option
@options.store_options
def command(
    dest: str,
    delete: bool,
    verify: bool,
    anew: bool,
    dry_run: bool,
    as_json: bool,
    **to: str | None,
) -> None:
    """Copy the whole store to DEST, s3://bucket/prefix or a directory, with all its history.

    This is backup, migration and key rotation. It can be stopped and run again, and copies only
    what is new. A new DEST gets the source's key, and one that exists keeps its own.

    Exit status 6 means that something was damaged. All else has been copied then.
    """
    source = options.settings()
    target = _dest_settings(source, dest, to)
    source_backend, dest_backend = connect(source), connect(target)
    stores = settle_keys(source, source_backend, target, dest_backend)
    host = Host(stores.source, backend=source_backend)
    if not anew:
        require_not_vanished(host, stores)
    if stores.source.key and not stores.dest.key:
        output.warn(f"{target.store} is not encrypted, so the copy there can be read with no key.")
    if stores.key_to_save and not dry_run:
        saved = set_up_encrypted(stores.dest, dest_backend, stores.key_to_save)
        output.say(f"Saved the key of {target.store} in {saved}.")

    store = Store(stores.dest, dest_backend)
    job = Job(host, store, dest_backend, deletes=delete, verifies=verify, dry_run=dry_run)
    with _progress(host):
        report, failure = copy_store(job)
    if not dry_run:
        remember_dest(host, stores)
    if as_json:
        output.print_json(report)
    else:
        output.print_labelled(note=report.notes, damage=report.damage)
    output.say(_summary(report, target.store, dry_run=dry_run))
    if failure:
        raise type(failure)(
            f"The copy is not whole: it met {counted(len(report.damage), 'fault')}. "
            "Mend the source as each one says, and run this again."
        )


def _dest_settings(source: Settings, dest: str, to: dict[str, str | None]) -> Settings:
    """The destination is reached as the source is, but for the ``--to`` options."""
    paths = values.Paths(source.home)
    parsers = {"endpoint": values.endpoint, "region": values.region, "profile": values.clean}
    flags: dict[str, Any] = {
        name: value for name, value in options.given_flags().items() if not name.startswith("log_")
    }
    key_file: Path | None = None
    name = "DEST"
    try:
        flags["store"] = paths.store(values.clean(dest))
        for option, parse in parsers.items():
            if text := to[f"to_{option}"]:
                name = f"--to-{option}"
                flags[option] = parse(values.clean(text))
        if text := to["to_key_file"]:
            name = "--to-key-file"
            key_file = paths.local(values.clean(text))
    except ValueError as error:
        raise UsageError(f"{name} {error}.") from None
    return replace(load_settings(**flags), key=None, key_file=key_file)


@contextlib.contextmanager
def _progress(host: Host) -> Iterator[None]:
    """A bar on a terminal, and elsewhere a line in the log now and then."""
    if sys.stderr.isatty():
        with output.progress(host, "Copying"):
            yield
        return
    done, total, logged_at, lock = 0, 0, time.monotonic(), threading.Lock()

    def expect(size: int) -> None:
        nonlocal total
        total = size

    def advance(size: int) -> None:
        nonlocal done, logged_at
        with lock:
            done += size
            if time.monotonic() - logged_at >= _LOG_SECONDS:
                logged_at = time.monotonic()
                log.info("copying", done=output.size(done), total=output.size(total))

    host.on_total, host.on_progress = expect, advance
    yield


def _summary(report: Report, dest: str, *, dry_run: bool) -> str:
    written = f"{counted(report.objects, 'object')} ({output.size(report.bytes)})"
    deleted = counted(report.deleted, "deletion")
    if dry_run:
        return f"Would write {written} to {dest}" + (
            f", and carry {deleted} over." if report.deleted else "."
        )
    news = f"Wrote {written}" if report.objects else "Nothing was new"
    carried = f", and carried {deleted} over" if report.deleted else ""
    return f"Copied {counted(report.sessions, 'session')} to {dest}. {news}{carried}."
