"""Ready this host for a store: prove access, settle the key, and record the settings."""

import os
from collections import defaultdict
from pathlib import Path

import msgspec

from sessync.backends.keys import Key
from sessync.backends.probe import probe
from sessync.config.editing import with_values
from sessync.config.file import read_file
from sessync.errors import UsageError
from sessync.settings import Settings
from sessync.store.key_setup import held_key, set_up_encrypted
from sessync.store.store import Store, read_markers
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending
from sessync.system.files import rewrite

RECORDED = ("store", "endpoint", "region", "profile", "claude_dir", "key_file")
"""The settings that go into the config file."""


class Plan(msgspec.Struct, frozen=True):
    is_new: bool
    encrypted: bool
    key: Key | None
    """The one that this host has already."""
    changes: dict[str, str]
    """To the config file."""

    @property
    def lacks_key(self) -> bool:
        return self.encrypted and not self.is_new and self.key is None


class Ready(msgspec.Struct, frozen=True):
    may_delete: bool
    saved_key: Path | None


def plan(host: Host, *, encrypt: bool | None) -> Plan:
    """Writes nothing, and fails if the key is wrong. By default a new S3 store is encrypted."""
    settings = host.settings
    markers = read_markers(host.backend)
    key = held_key(settings, markers)
    if key:
        Store(settings, host.backend)
    if markers:
        encrypted = any(marker.key_id for marker in markers)
        if encrypt not in (None, encrypted):
            raise UsageError(
                f"{settings.store} is already set up {'with' if encrypted else 'without'} "
                "encryption, and that can't be changed. Leave the flag out, or use a new prefix."
            )
    elif key and encrypt is False:
        raise UsageError(
            "--no-encrypt was given, but this host has a key for the store. Unset SESSYNC_KEY and "
            f"the key file, or move the saved key out of {settings.keys_dir}."
        )
    else:
        encrypted = bool(key) or (
            settings.store.startswith("s3://") if encrypt is None else encrypt
        )
    changes = _config_changes(settings)
    with_values(settings.config_file, changes)  # Fail now if the file can't be edited.
    return Plan(not markers, encrypted, key, changes)


def set_up_store(host: Host, plan: Plan) -> Ready:
    """A key from a file stays there alone. Any other is saved, since a service has no shell."""
    settings = host.settings
    may_delete = probe(host.backend)
    saved = None
    if plan.encrypted and not settings.key_file:
        saved = set_up_encrypted(settings, host.backend, plan.key or Key.generate())
    host.store.set_up()
    return Ready(may_delete, saved)


def write_config(settings: Settings, changes: dict[str, str]) -> None:
    rewrite(settings.config_file, with_values(settings.config_file, changes))


def saves_code(settings: Settings) -> bool:
    """By the config file, since a service doesn't have this shell's variables."""
    return bool(_in_config(settings).get("code"))


def unsent_projects(host: Host) -> dict[str, list[Pending]]:
    """By the project's directory, or its folder's name where the sessions name none."""
    projects = defaultdict(list)
    for item in pending(host):
        if item.has_news:
            projects[host.claude.first_cwd(item.local) or item.local.folder].append(item)
    return dict(sorted(projects.items()))


def _in_config(settings: Settings) -> dict[str, object]:
    path = settings.config_file
    return read_file(path, settings.home) if os.path.lexists(path) else {}


def _config_changes(settings: Settings) -> dict[str, str]:
    have = _in_config(settings)
    have.setdefault("claude_dir", settings.home / ".claude")
    wanted = {name: getattr(settings, name) for name in RECORDED}
    return {
        name: str(value) for name, value in wanted.items() if value not in (None, have.get(name))
    }
