"""Which stored sessions a project key may see, and the directory that they are served for."""

import os
from pathlib import Path

from claude_agent_sdk import project_key_for_directory

from sessync.claude.folders import folder_name
from sessync.remap import paths
from sessync.remap.origin import Origin
from sessync.remap.placement import AmbiguousPlaceError, Locator
from sessync.settings import Settings
from sessync.store.branches import Branch
from sessync.store.names import project_of
from sessync.store.objects import SessionObjects
from sessync.store.store import Store
from sessync.store.tree import settled_tree


def keys_of(directory: str) -> set[str]:
    """A first run is keyed by the CLI's folder name, and a resume by the SDK's own spelling.

    They differ for paths with emoji or decomposed accents.
    """
    if not paths.is_absolute(directory):
        return set()
    if paths.is_windows(directory):
        return {folder_name(directory)}
    return {folder_name(directory), project_key_for_directory(directory)}


class Access:
    def __init__(
        self, settings: Settings, store: Store, cwd: str | None, any_project: bool
    ) -> None:
        self.settings, self.store = settings, store
        self._cwd, self._any_project = cwd, any_project

    def own(self, project_key: str, session_id: str) -> SessionObjects:
        """What began under this very key, if anything did."""
        scope = self.store.scope(project_key, from_sdk=True)
        return SessionObjects(self.store, session_id, scope, strict=True)

    def find(self, project_key: str, session_id: str, *, anywhere: bool = True) -> SessionObjects:
        """The session that a key names, or else the empty place where it would begin.

        Without ``anywhere``, ``any_project`` is not heeded.
        """
        own = self.own(project_key, session_id)
        if own.listing.segments:
            return own
        others = [objects for objects in own.sessions() if objects.listing.segments]
        for objects in others:
            if self._is_served(project_key, objects):
                return objects
        if others and anywhere and self._any_project:
            chosen = SessionObjects(self.store, session_id, items=own.all_items)
            return own.copy(chosen.listing.segments[0].lineage.scope)
        return own

    def spellings(self, project_key: str) -> set[str]:
        """The key, and the other spelling of it if its directory is known."""
        return keys_of(self._directory(project_key) or "") or {project_key}

    def served_at(self, project_key: str) -> str | None:
        """``cwd``, if this is its key."""
        return self._cwd if self._cwd and project_key in keys_of(self._cwd) else None

    def belongs(self, origin: Origin, directory: str) -> bool:
        """Whether the remapping rules put a session at a directory. A tenant's belongs nowhere."""
        if origin.folder not in keys_of(origin.cwd):
            return False
        try:
            return Locator(self.settings, current=Path(directory)).locate(origin).cwd == directory
        except AmbiguousPlaceError:
            return False

    def place(self, project_key: str, branch: Branch) -> str | None:
        """The directory to remap a branch to. ``None`` leaves its entries as they were written."""
        origins = [node.header.origin for node in reversed(branch.path)]
        if directory := self.served_at(project_key):
            return directory
        if all(origin.folder == project_key for origin in origins):
            return None
        last_here = (o.cwd for o in origins if o.cwd and o.folder == project_key)
        return next(last_here, None) or self._directory(project_key)

    def _directory(self, project_key: str) -> str | None:
        """A key can't be decoded, so it is only recognised: as ``cwd``'s, or the SDK's default."""
        try:
            current = os.getcwd()
        except FileNotFoundError:
            current = ""
        return self.served_at(project_key) or (current if project_key in keys_of(current) else None)

    def _is_served(self, project_key: str, objects: SessionObjects) -> bool:
        directory = self.served_at(project_key)
        scopes = {project_of(segment.lineage.scope) for segment in objects.listing.segments}
        nodes = settled_tree(objects).nodes.values()
        for origin in {node.header.origin for node in nodes}:
            keys = keys_of(origin.cwd)
            if project_key in keys and any(
                project_of(self.store.scope(key)) in scopes for key in keys
            ):
                return True
            if directory and self.belongs(origin, directory):
                return True
        return False
