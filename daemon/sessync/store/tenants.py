"""Tenants: project keys that name a customer, and not a directory."""

import re

from sessync.backends.base import pages
from sessync.claude.summary import MARK_BYTES
from sessync.errors import UsageError
from sessync.remap.origin import Origin
from sessync.store.names import id_of, is_from_files, parse_name, project_of
from sessync.store.objects import SessionObjects
from sessync.store.store import Store
from sessync.store.tree import settled_tree

_MAX_NAME_CHARS = 200
_DIRECTORY_KEY = re.compile(r"-|[A-Za-z]--")
_ESCAPE = "\\"
_BY_AN_SDK = re.compile(rb'"entrypoint": ?"sdk-(py|ts)"')


def key_of(tenant: str) -> str:
    """A tenant's project key: its name, escaped if that could be a directory's key."""
    if not (
        isinstance(tenant, str)
        and 0 < len(tenant) <= _MAX_NAME_CHARS
        and tenant == tenant.strip()
        and not re.search(r"[\x00-\x1f\ud800-\udfff]", tenant)
    ):
        raise UsageError(
            f"A tenant's name must be one line of text, of 1 to {_MAX_NAME_CHARS} characters, with "
            "no white space at either end. Check where it comes from."
        )
    needs_escape = _DIRECTORY_KEY.match(tenant) or tenant.startswith(_ESCAPE)
    return _ESCAPE + tenant if needs_escape else tenant


def tenant_of(origin: Origin) -> str | None:
    """The tenant that a commit was written for, if the SDK's store wrote it for one."""
    if not (origin.from_sdk and origin.folder) or _DIRECTORY_KEY.match(origin.folder):
        return None
    return origin.folder.removeprefix(_ESCAPE)


def scope_of(store: Store, tenant: str) -> str:
    return store.scope(key_of(tenant), from_sdk=True)


def stored_sessions(store: Store, tenant: str) -> list[SessionObjects]:
    """All of a tenant's sessions, deleted ones too, from the objects' names and not the cards."""
    scope, tokens = scope_of(store, tenant), dict[str, None]()
    for page in pages(store.backend, "sessions/"):
        for name in page.names:
            folder, _, rest = name.removeprefix("sessions/").partition("/")
            if (item := parse_name(rest)) and project_of(item.lineage.scope) == project_of(scope):
                tokens[folder] = None
    return [SessionObjects(store, id_of(folder), scope, strict=True) for folder in tokens]


def mirrored_outside(own: SessionObjects) -> SessionObjects | None:
    """The copy of a tenant's session that a daemon stored from the SDK's local transcript.

    Only a daemon that knew nothing of the tenant makes one. A terminal's session that was imported
    into the tenant is no such copy.
    """
    scopes = {item.lineage.scope for item in own.all_items}
    outside = {
        s for s in scopes if is_from_files(s) and project_of(s) != project_of(own.scope or "")
    }
    if not outside:
        return None
    marks = {node.header.marks[:MARK_BYTES] for node in settled_tree(own).nodes.values()} - {b""}
    other = own.copy(min(outside))
    for node in settled_tree(other).nodes.values():
        if node.header.marks[:MARK_BYTES] in marks:
            commits = other.commits_to(node)
            return other if any(_BY_AN_SDK.search(c.encoded) for c in commits) else None
    return None
