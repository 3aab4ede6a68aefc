"""Steps for tests about which project a session or a memory is of."""

import json

from sessync.ops.status import read_status
from sessync.sync.pull.follow import Follower

GH = "git@github.com:"
APP, SHOP, BLOG, KIT = f"{GH}org/app", f"{GH}me/shop", f"{GH}me/blog", f"{GH}starter/kit"


def checkout(host, place, origin, upstream=""):
    top = host.project(place, origin)
    if upstream:
        host.git("remote", "add", "upstream", upstream, cwd=top)
    return top


def worktree(host, top, place):
    host.git("worktree", "add", "--detach", place, cwd=top)
    return place


def set_memory_dir(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"autoMemoryDirectory": str(value)}))


def remember(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / f"{name}.md").write_text(f"About {name}\n")


def notes(folder):
    return sorted(path.stem for path in folder.glob("*.md"))


def memory(host, project):
    return host.folder(project) / "memory"


def work(host, project, session_id):
    """Leave a session and a note of the same name, and send them."""
    host.write(project, session_id=session_id)
    remember(memory(host, project), session_id)
    host.sync()


def follow(host):
    return Follower(host.open()).poll()


def held(host, project):
    return sorted(path.stem for path in host.folder(project).glob("*.jsonl"))


def warnings(host):
    return " ".join(read_status(host.open()).warnings)
