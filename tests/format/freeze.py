"""Write the fixtures of a new format: ``python -m tests.format.freeze tests/format/v2``.

Those of a released format are never written again. Each has a store, and one host's config dir
and state database. The hosts have invented paths, as a sidecar's agent does.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from sessync.backends.keys import Key
from sessync.ops import label
from sessync.ops.compact import compact
from sessync.ops.delete import delete
from sessync.settings import Settings
from sessync.store.refs import move_ref
from sessync.sync.find import resolve
from sessync.sync.local.host import Host
from sessync.sync.local.state_dir import state_directory
from sessync.sync.pull.restore import Request, restore
from sessync.sync.push.flush import flush
from tests.support.world import find

FORKED, NAMED, DELETED = (f"f0000000-0000-4000-8000-00000000000{n}" for n in (1, 2, 3))


def settings(root, name, key):
    return Settings(
        store=str(root / "store"),
        home=root / name,
        claude_dir=root / name / "claude",
        agent_claude_dir=f"/home/{name}/.claude",
        state_dir=root / name / "state",
        config_file=root / name / "config.yaml",
        keys_dir=root / name / "keys",
        host=name,
        key=key,
    )


def project_folder(host):
    return host.claude.projects / f"-home-{host.settings.host}-app"


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(data)


def say(host, session, text):
    entry = {
        "type": "user",
        "uuid": text,
        "timestamp": "2026-01-01T00:00:00.000Z",
        "message": {"role": "user", "content": text},
        "cwd": f"/home/{host.settings.host}/app",
        "sessionId": session,
    }
    write(
        project_folder(host) / f"{session}.jsonl", json.dumps(entry, separators=(",", ":")) + "\n"
    )
    flush(host).raise_failure("sent")


def freeze(root, target, key):
    one, two = Host(settings(root, "one", key)), Host(settings(root, "two", key))
    write(project_folder(one) / "memory/MEMORY.md", "Prefers tabs.\n")
    write(project_folder(one) / FORKED / "tool-results/out.txt", "saved output\n")
    say(one, FORKED, "first")
    say(one, FORKED, "second")
    restore(two, find(two, FORKED), Request(two.locator()))
    say(one, FORKED, "only on one")
    compact(one)
    say(two, FORKED, "only on two")

    say(one, NAMED, "a secret")
    transcript = project_folder(one) / f"{NAMED}.jsonl"
    transcript.write_text(transcript.read_text().replace('"a secret"}', '"redacted"}'))
    flush(one, ref="job-1").raise_failure("sent")
    move_ref(one.store, "job-1", NAMED, one.state.named(NAMED)[0].lineage.scope, [])
    label.rename(two, resolve(two, NAMED), "A title")
    say(one, DELETED, "forget this")
    delete(two, find(two, DELETED))
    one.close()
    two.close()

    shutil.copytree(root / "store", target / "store")
    shutil.copytree(one.settings.claude_dir, target / "claude")
    shutil.copy(state_directory(one.settings) / "state.db", target)
    if key:
        (target / "key.txt").write_text(f"{key}\n")


if __name__ == "__main__":
    for kind, text in {"plain": None, "encrypted": Key.generate().text}.items():
        with tempfile.TemporaryDirectory() as scratch:
            freeze(Path(scratch), Path(sys.argv[1], kind), text)
