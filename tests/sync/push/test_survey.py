"""Which of several commits that hold a copy's lines it builds on."""

from msgspec.structs import replace

from sessync.claude.files import TRANSCRIPT
from sessync.store.commit import Record
from sessync.store.tree import load_conversations
from sessync.store.writer import CommitWriter, with_fields


def test_a_version_beats_another_hosts_unfinished_rewrite(world, pair):
    _, b = pair
    tip = load_conversations(objects := world.objects())[0].tip
    fields = {"parent": tip.id, "depth": tip.header.depth + 1, "records": (), "marks": b""}
    objects.write(tip.lineage, replace(tip.header, partial=True, **fields), [])
    before = world.segments()

    b.lose_state()
    b.sync()
    assert world.segments() == before


def test_a_version_beats_a_part_of_an_own_rewrite_that_was_finished(world, pair):
    a, _ = pair
    tip = load_conversations(objects := world.objects())[0].tip
    fields = {"parent": tip.id, "depth": tip.header.depth + 1, "records": (), "marks": b""}
    part = objects.write(tip.lineage, replace(tip.header, partial=True, **fields), [])
    writer = CommitWriter(objects, part, 0, with_fields())
    writer.add(Record(TRANSCRIPT), a.line("cost-state"))
    writer.finish()
    before = world.segments()

    a.lose_state()
    a.sync()
    assert world.segments() == before
