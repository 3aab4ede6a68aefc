"""Which of several commits that hold a copy's lines it builds on."""

from msgspec.structs import replace

from sessync.store.tree import load_conversations


def test_a_version_beats_another_hosts_unfinished_rewrite(world, pair):
    _, b = pair
    tip = load_conversations(objects := world.objects())[0].tip
    fields = {"parent": tip.id, "depth": tip.header.depth + 1, "records": (), "marks": b""}
    objects.write(tip.lineage, replace(tip.header, partial=True, **fields), [])
    before = world.segments()

    b.lose_state()
    b.sync()
    assert world.segments() == before
