"""A second store for a ``World``, and what two stores must have in common after a copy."""

import contextlib
import shutil
from dataclasses import replace

from msgspec.structs import replace as with_fields

from sessync.ops.check import check
from sessync.ops.copy.job import Job
from sessync.ops.copy.run import copy_store
from sessync.ops.ref_job import RefJob
from sessync.ops.refs import list_refs
from sessync.store import code
from sessync.store.code_packs import all_families
from sessync.store.objects import all_objects
from sessync.store.store import Store
from sessync.store.tree import load_tree
from sessync.sync.find import Query, list_sessions
from sessync.sync.local.host import Host
from sessync.sync.memory.tree import settled_memory
from sessync.sync.push.flush import flush
from tests.support.world import SESSION, Inline, MemoryBackend
from tests.sync.memory.test_folder import write

OTHER, GONE, JOB = (f"5e551011-0000-4000-8000-00000000000{n}" for n in (2, 3, 4))


def turns(peer, count, session=SESSION):
    for _ in range(count):
        peer.ask(f"turn {next(peer.world.numbers)}", session=session)
        flush(peer.host).raise_failure("sent")


def run_job(peer, ref, session, notes):
    job = RefJob(peer.host, ref, str(peer.project))
    job.start()
    peer.ask(f"for {ref} {next(peer.world.numbers)}", session=session)
    write(peer, notes)
    job.finish(session)


class Copy:
    def __init__(self, world, key):
        self.world, self.key, self.backend = world, key, MemoryBackend(world)
        self.settings = replace(world.settings("copy-reader"), store="/copy", key=key)

    def run(self, *, by=None, forgetful=False, fails=None, **options):
        """Copy as a new process would, on a host that holds no session unless it is ``by`` one."""
        settings = by.settings if by else self.world.settings("copier")
        if forgetful:
            shutil.rmtree(settings.state_dir, ignore_errors=True)
        with contextlib.closing(Host(settings, backend=self.world.backend, pool=Inline())) as host:
            dest = Store(self.settings, self.backend, Inline())
            report, failure = copy_store(Job(host, dest, self.backend, **options))
        assert type(failure) is (fails or type(None)), report.damage
        return report

    def reader(self):
        """A host on the copy, for a ``with`` block."""
        return contextlib.closing(Host(self.settings, backend=self.backend, pool=Inline()))

    def switch(self, *peers):
        """Point these hosts at the copy, and all that join the world from now on."""
        self.world.backend, self.world.key = self.backend, self.key
        for peer in peers:
            peer.restart()
            peer.settings = replace(peer.settings, store="/copy", key=self.key)

    def assert_same(self):
        source = Host(self.world.settings("reader"), backend=self.world.backend, pool=Inline())
        with contextlib.closing(source), self.reader() as dest:
            assert check(dest).damage == []
            copied, original = outline(dest), outline(source)
        for name in original:
            assert copied[name] == original[name], f"{copied[name]}\nis not\n{original[name]}"


def outline(host):
    """All that a store holds, with no keyed hash in it."""
    memories = [settled_memory(objects) for objects in all_objects(host.store, "memory")]
    cards = list_sessions(host, Query(), cached=False)
    return {
        "list": sorted(str(with_fields(card, scope="", tip="")) for card in cards),
        "order": [card.updated for card in cards],
        "sessions": sorted(
            (view.id, len(view.listing.deletions), _versions(view))
            for objects in all_objects(host.store)
            for view in objects.sessions()
        ),
        "code": _code(host.store),
        "refs": list_refs(host.store),
        "memories": sorted(
            (len(tree.commits), len(tree.tips), sorted(tree.merged(tree.tips).items()))
            for tree in memories
        ),
    }


def _code(store):
    entries = [(name, code.read_entry(store, name)) for name in code.entries(store)]
    families = all_families(store).values()
    packs = {name: b"".join(family.read(name)) for family in families for name in family.ids}
    return code.links(store), entries, packs


def _versions(objects):
    """Each commit with its bytes, and its parent's time and mark in place of an id."""
    nodes, found = load_tree(objects).nodes, []
    for node in nodes.values():
        *_, commit = objects.commits(objects.chain(node.id, node.header.depth)[-1:])
        parent = nodes.get(node.header.parent)
        link = str(parent and (parent.header.time, parent.header.summary.mark))
        header = with_fields(node.header, parent=link, memory="", replaces=())
        found.append(str((node.lineage.epoch, header, list(commit.changes()))))
    return sorted(found)
