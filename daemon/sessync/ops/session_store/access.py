"""Which stored sessions a project key may see, and the directory that they are served for."""

import os
from pathlib import Path

import msgspec

from sessync.claude.folders import folder_name
from sessync.errors import UsageError
from sessync.ops.session_store.dialect import TYPESCRIPT, Dialect
from sessync.remap import paths
from sessync.remap.origin import Origin
from sessync.remap.placement import AmbiguousPlaceError, Locator
from sessync.settings import Settings
from sessync.store import tenants
from sessync.store.branches import Branch
from sessync.store.names import project_of
from sessync.store.objects import SessionObjects
from sessync.store.store import Store
from sessync.store.tree import settled_tree


class Caller(msgspec.Struct, frozen=True, kw_only=True):
    """The options of one ``SessyncStore``, in this process or in a client of the daemon."""

    tenant: str | None = None
    cwd: str | None = None
    any_project: bool = False
    current: str | None = None
    """Its process's current directory, if that is not this process."""
    client: str = ""
    """Tells a daemon's clients apart, since each stands at its own place in a session."""
    dialect: Dialect = TYPESCRIPT

    def __post_init__(self) -> None:
        if self.tenant is not None and tenants.key_of(self.tenant) and self.any_project:
            raise UsageError("A tenant sees only its own sessions, so leave out any_project.")

    def key_for(self, project_key: str) -> str:
        """The key that sessions are stored under, given the one that the SDK derived."""
        return project_key if self.tenant is None else tenants.key_of(self.tenant)


class Access:
    """What a caller may see of a store. Keys are those that sessions are stored under."""

    def __init__(self, settings: Settings, store: Store, caller: Caller) -> None:
        self.settings, self.store, self.caller = settings, store, caller

    def keys_of(self, directory: str) -> set[str]:
        """A first run is keyed by the CLI's folder name, and a resume by the SDK's own spelling.

        They differ for paths with emoji or decomposed accents.
        """
        if not paths.is_absolute(directory):
            return set()
        if paths.is_windows(directory):
            return {folder_name(directory)}
        return {folder_name(directory), self.caller.dialect.key_for(directory)}

    def find(self, project_key: str, session_id: str, *, anywhere: bool = True) -> SessionObjects:
        """The session that a key names, or else the empty place where it would begin.

        Without ``anywhere``, ``any_project`` is not heeded.
        """
        scope = self.store.scope(project_key, from_sdk=True)
        own = SessionObjects(self.store, session_id, scope, strict=True)  # Began under this key.
        if own.listing.segments or self.caller.tenant is not None:
            return own
        others = [objects for objects in own.sessions() if objects.listing.segments]
        for objects in others:
            if self._is_served(project_key, objects):
                return objects
        if others and anywhere and self.caller.any_project:
            chosen = SessionObjects(self.store, session_id, items=own.all_items)
            return own.copy(chosen.listing.segments[0].lineage.scope)
        return own

    def spellings(self, project_key: str) -> set[str]:
        """The key, and the other spelling of it if its directory is known."""
        return self.keys_of(self._directory(project_key) or "") or {project_key}

    def served_at(self, project_key: str) -> str | None:
        """``cwd``, if this is its key."""
        cwd = self.caller.cwd
        return cwd if cwd and project_key in self.keys_of(cwd) else None

    def belongs(self, origin: Origin, directory: str) -> bool:
        """Whether the remapping rules put a session at a directory. A tenant's belongs nowhere."""
        if origin.folder not in self.keys_of(origin.cwd):
            return False
        try:
            return Locator(self.settings, current=Path(directory)).locate(origin).cwd == directory
        except AmbiguousPlaceError:
            return False

    def place(self, sdk_key: str, branch: Branch) -> str | None:
        """The directory to remap a branch to. ``None`` leaves its entries as they were written."""
        origins = [node.header.origin for node in reversed(branch.path)]
        if self.caller.tenant is not None:
            dirs = list(dict.fromkeys(origin.cwd for origin in origins if origin.cwd))
            known = (cwd for cwd in dirs if sdk_key in self.keys_of(cwd))
            place = self._directory(sdk_key) or next(known, None)
            return None if dirs in ([], [place]) else place
        if directory := self.served_at(sdk_key):
            return directory
        if all(origin.folder == sdk_key for origin in origins):
            return None
        last_here = (o.cwd for o in origins if o.cwd and o.folder == sdk_key)
        return next(last_here, None) or self._directory(sdk_key)

    def _directory(self, project_key: str) -> str | None:
        """A key can't be decoded, so it is only recognised: as ``cwd``'s, or the SDK's default."""
        try:
            current = self.caller.current or os.getcwd()
        except FileNotFoundError:
            current = ""
        places = (self.caller.cwd or "", current)
        return next((place for place in places if project_key in self.keys_of(place)), None)

    def _is_served(self, project_key: str, objects: SessionObjects) -> bool:
        directory = self.served_at(project_key)
        scopes = {project_of(segment.lineage.scope) for segment in objects.listing.segments}
        nodes = settled_tree(objects).nodes.values()
        for origin in {node.header.origin for node in nodes}:
            keys = self.keys_of(origin.cwd)
            if project_key in keys and any(
                project_of(self.store.scope(key)) in scopes for key in keys
            ):
                return True
            if directory and self.belongs(origin, directory):
                return True
        return False
