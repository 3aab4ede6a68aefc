"""A machine that syncs and restores in this process, on a directory store."""

import json
import shutil
import uuid
from dataclasses import replace

from sessync.claude.folders import folder_name
from sessync.config import load_settings
from sessync.sync import find as finding
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, restore
from sessync.sync.pull.restore_all import restore_all
from sessync.sync.push.flush import flush
from tests.support.machine import Machine

ID = "11111111-2222-4333-8444-555555555555"
REMOTE = "git@example.com:team/app.git"


def line(**fields):
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False, default=str)
    return text.encode() + b"\n"


def said(cwd, text="hello", **fields):
    message = {"role": "user", "content": text}
    return line(type="user", message=message, uuid=uuid.uuid4(), **fields, cwd=cwd)


def tracked(path):
    """The entry that makes rewind act on a file outside the cwd."""
    backup = {"backupFileName": "0a@v1", "realParentDir": str(path).rpartition("/")[0]}
    return line(type="file-history-delta", trackingPath=path, backup=backup)


def values(path, field):
    entries = map(json.loads, path.read_bytes().splitlines())
    return [entry[field] for entry in entries if field in entry]


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
    return path


def tree(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def open_host(machine, **overrides):
    return Host(replace(load_settings(env=machine.environment()), **overrides))


class LocalHost(Machine):
    """``overrides`` changes its settings. Each call opens a new ``Host``, as a command does."""

    def __init__(self, parent, name):
        self.store = parent / "store"
        super().__init__(parent / name, name, env={"SESSYNC_STORE": str(self.store)})
        self.overrides = {}

    def open(self):
        return open_host(self, **self.overrides)

    def folder(self, cwd):
        return self.claude_dir / "projects" / folder_name(str(cwd))

    def write(self, cwd, data=None, session_id=ID):
        return append(self.folder(cwd) / f"{session_id}.jsonl", said(cwd) if data is None else data)

    def sync(self):
        flush(self.open()).raise_failure("sent")

    def restore(self, session_id=ID, *, cwd=None, rules=(), current=None, **options):
        host = self.open()
        rules = [(str(old), str(new)) for old, new in rules]
        request = Request(host.locator(rules=rules, current=current), cwd and str(cwd), **options)
        return restore(host, finding.resolve(host, session_id).objects, request)

    def restore_all(self):
        host = self.open()
        results, outcome = restore_all(host, Request(host.locator()))
        outcome.raise_failure("restored")
        return results

    def listed(self, cwd=None):
        cards = finding.list_sessions(self.open(), finding.Query(cwd and str(cwd)))
        return sorted(card.id for card in cards)

    def wipe(self):
        """Become a new machine with the same paths."""
        for folder in (self.claude_dir, self.home / ".local"):
            shutil.rmtree(folder)
