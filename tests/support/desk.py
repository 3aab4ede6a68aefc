"""Synthetic sessions on a ``Machine``, and a look at its store, for tests of the daemon."""

import contextlib
import itertools
import json
import os
from datetime import UTC, datetime

from sessync.claude.files import TRANSCRIPT, LocalSession
from sessync.config import load_settings
from sessync.errors import NoSuchSessionError
from sessync.store.tree import load_conversations
from sessync.sync.local.host import Host
from tests.support.wait import wait_until
from tests.support.workload import Conversation
from tests.support.world import find, read_version

_seeds = itertools.count(1)


def settings_of(machine, **env):
    return load_settings(env=machine.environment(env))


def stored(settings, session_id):
    """The session's files as a host with no caches reads them."""
    with contextlib.suppress(NoSuchSessionError), contextlib.closing(Host(settings)) as host:
        objects = find(host, session_id)
        return objects.retry_if_listing_changed(
            lambda: read_version(objects, load_conversations(objects)[0])
        )
    return {}


def claim(claude_dir, session_id):
    """Have this process hold the session open, as a running CLI does. Returns the pid file."""
    path = claude_dir / "sessions" / f"{os.getpid()}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"pid": os.getpid(), "sessionId": session_id}))
    return path


class Session:
    """``settings`` say where its files are, and which store to look in."""

    def __init__(self, settings, project):
        self._settings, self._conversation = settings, Conversation(str(project), next(_seeds))
        self.id, self.path = self._conversation.id, self._conversation.path(settings.claude_dir)
        self._conversation._clock = datetime.now(UTC)  # Followers leave out old sessions.
        self.local = LocalSession(self.path.parent.name, self.id)

    def say(self, text):
        return self.append(self._conversation.exchange(text))

    def append(self, data):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.write(data)
        return self

    def stored(self, logical=TRANSCRIPT):
        return stored(self._settings, self.id).get(logical)

    def is_stored(self):
        return self.stored() == self.path.read_bytes()

    def wait_until_stored(self):
        wait_until(self.is_stored, what=f"{self.id} to be stored")
