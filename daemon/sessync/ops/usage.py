"""What takes the store's room: by project, ref and tenant."""

from collections import Counter, defaultdict

import msgspec

from sessync.errors import DamagedError
from sessync.ops.refs import live_refs
from sessync.remap.origin import Origin
from sessync.store import ref_ends, tenants
from sessync.store.commit import ROOT
from sessync.store.names import group_scopes, id_of, is_from_files, project_of, token
from sessync.store.objects import SessionObjects
from sessync.store.sizes import session_of, sized
from sessync.store.store import Store
from sessync.sync.find import Query, list_sessions
from sessync.sync.local.host import Host

UNLISTED = "(not in the catalog)"
_Session = tuple[str, str]
"""A token, and the first of the session's scopes."""


class Share(msgspec.Struct, frozen=True):
    name: str
    sessions: int
    bytes: int


class Usage(msgspec.Struct, frozen=True):
    """As ``usage --json`` gives it. Each list has its largest first."""

    projects: list[Share]
    """Every session that is no tenant's."""
    refs: list[Share]
    """With their memory. Their sessions count under a project too."""
    tenants: list[Share]
    areas: dict[str, int]
    """Every stored byte once, by the first part of its object's name."""
    bytes: int


def usage(host: Host) -> Usage:
    """It lists the whole store, and reads cards and refs."""
    store, areas, memories = host.store, Counter[str](), Counter[str]()
    by_scope = defaultdict[str, Counter[str]](Counter)
    for name, size in sized(host.backend, ""):
        area, _, rest = name.partition("/")
        areas[area] += size
        if area == "memory":
            memories[rest.partition("/")[0]] += size
        elif owner := session_of(name):
            by_scope[owner[0]][owner[1]] += size
    sizes, session_at = dict[_Session, int](), dict[tuple[str, str], _Session]()
    for folder, own in by_scope.items():
        for group in group_scopes(own):
            sizes[folder, min(group)] = sum(own[scope] for scope in group)
            session_at |= {(folder, scope): (folder, min(group)) for scope in group}

    cards = list_sessions(host, Query())
    origins = {session_at.get((token(card.id), card.scope)): card.origin for card in cards}
    names = _tenant_names(store, list(sizes), [card.origin for card in cards])
    of_project, of_tenant = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for session, size in sizes.items():
        if tenant := names.get(project_of(session[1])):
            of_tenant[tenant].append(size)
        else:
            of_project[_project(origins.get(session))].append(size)
    refs = []
    for ref, entries in live_refs(store).items():
        named = {session_at.get((token(entry.session_id), entry.scope)) for entry in entries}
        held = [sizes[session] for session in named if session]
        refs.append(Share(ref, len(held), sum(held) + memories[ref_ends.memory_key(store, ref)]))
    return Usage(
        _largest_first([Share(name, len(own), sum(own)) for name, own in of_project.items()]),
        _largest_first(refs),
        _largest_first([Share(name, len(own), sum(own)) for name, own in of_tenant.items()]),
        dict(areas.most_common()),
        areas.total(),
    )


def _tenant_names(store: Store, sessions: list[_Session], known: list[Origin]) -> dict[str, str]:
    """By the hash in their scopes. A key that no card has is read from a session's first commit."""
    named = {project_of(store.scope(o.folder)): tenants.tenant_of(o) for o in known}
    for folder, scope in sessions:
        if (key := project_of(scope)) not in named and not is_from_files(scope):
            objects = SessionObjects(store, id_of(folder), scope)
            for root in [s for s in objects.listing.segments if s.parent == ROOT][:1]:
                try:
                    named[key] = tenants.tenant_of(objects.nodes(root)[0].header.origin)
                except DamagedError:  # Another of its sessions may say.
                    continue
    return {key: name for key, name in named.items() if name}


def _project(origin: Origin | None) -> str:
    if origin is None:
        return UNLISTED
    if origin.remotes:
        return (origin.resolved or origin.remotes)[0]
    return origin.root or origin.cwd or origin.folder


def _largest_first(shares: list[Share]) -> list[Share]:
    return sorted(shares, key=lambda share: (-share.bytes, share.name))
