"""Set SESSYNC_LONG_TESTS to a number of examples for a long run with fresh seeds."""

import os

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from sessync.errors import DamagedError
from sessync.store import packing
from sessync.sync.local.stale_cli import Continues
from sessync.sync.pull import local_copies
from sessync.sync.pull.install import Installation
from sessync.sync.push import find_base, observe, session
from sessync.sync.push.session import Pushed
from tests.sync.simulation import Simulation
from tests.sync.wider_simulation import WiderSimulation

LONG = int(os.environ.get("SESSYNC_LONG_TESTS", "0"))


@pytest.mark.parametrize("machine", [Simulation, WiderSimulation])
def test_nothing_is_lost_and_hosts_agree(machine):
    options = settings(max_examples=LONG or 12, stateful_step_count=25, derandomize=not LONG)
    run_state_machine_as_test(machine, settings=options)


def forget_a_rewrite_until_the_transcripts_turn(patch):
    def cut_late(base, seen):
        plan = real(base, seen)
        return [*plan[1:-1], replace(plan[-1], keep=base.cut.lines)] if base.cut else plan

    real = session.plan_upload
    patch.setattr(session, "plan_upload", cut_late)


def replace_local_bytes_that_are_not_stored(patch):
    def pretend(host, local, *rest):
        state = host.db.get(local)
        return Pushed(state, 0) if state else real(host, local, *rest)

    real = local_copies.push_locked
    patch.setattr(local_copies, "push_locked", pretend)
    patch.setattr(Installation, "_require_unchanged", lambda _self: None)
    patch.setattr(Installation, "_replace_transcript", lambda _, new, place: os.replace(new, place))


def let_a_shrunken_file_replace_the_tip(patch):
    def always(tree, _survey, state, rewritten):
        return tree.nodes.get(state.tip) if rewritten else None

    patch.setattr(find_base, "replaced_tip", always)


def delete_packed_objects_by_depth(patch):
    def by_depth(objects, segments, commits):
        real(objects, segments, commits)
        inside = range(segments[0].first_depth, segments[-1].depth + 1)
        doomed = [s for s in objects.listing.segments if s.count == 1 and s.depth in inside]
        objects.store.delete_if_allowed([objects.prefix + segment.name for segment in doomed])

    real = packing._replace
    patch.setattr(packing, "_replace", by_depth)


def take_a_held_prompts_line_for_a_message(patch):
    patch.setattr(observe, "continuation", lambda *_: Continues.FROM_OLD_TIP)


def search(machine):
    options = settings(
        max_examples=2000,
        stateful_step_count=25,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(machine, settings=options)


def play(steps):
    """Run the machine through these rules, as a search would."""
    machine = Simulation()
    try:
        machine.start(encrypted=False, tiny=True, shared=True)
        for name, *arguments in steps:
            getattr(machine, name)(*arguments)
            machine.every_acknowledged_file_can_be_had_back()
            machine.every_acknowledged_message_is_on_a_branch_that_restores()
    finally:
        machine.teardown()


def test_a_turn_after_a_held_prompt_and_a_close_is_no_fork():
    play([("prompt_in_a_stale_window", 0, "close", False, None), ("talk", 0, "user", "sync")])


@pytest.mark.parametrize(
    ("sabotage", "steps"),
    [
        (
            forget_a_rewrite_until_the_transcripts_turn,
            [("rewrite_beside_side_files", 0, "drop", "fail", at) for at in range(8, 13)],
        ),
        (
            replace_local_bytes_that_are_not_stored,
            [("talk", 0, "user", "sync"), ("talk", 1, "user", "restore")],
        ),
        (
            let_a_shrunken_file_replace_the_tip,
            [("talk", 0, "user", "sync"), ("rewrite", 0, "empty"), ("act", 0, "sync")],
        ),
        (
            take_a_held_prompts_line_for_a_message,
            [("prompt_in_a_stale_window", 0, "reload", True, None)],
        ),
        (
            delete_packed_objects_by_depth,
            [("talk", 1, "user", "sync")] + [("talk", 0, "user", "sync")] * 4,
        ),
    ],
)
def test_a_broken_invariant_is_caught(sabotage, steps, monkeypatch):
    """A long run has to find the steps by itself."""
    play(steps)
    sabotage(monkeypatch)
    with pytest.raises((AssertionError, DamagedError)):
        search(Simulation) if LONG else play(steps)
