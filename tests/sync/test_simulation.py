"""Set SESSYNC_LONG_TESTS to a number of examples for a long run with fresh seeds."""

import inspect
import os
from dataclasses import replace

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import RULE_MARKER, run_state_machine_as_test

from sessync.errors import DamagedError
from sessync.store import packing
from sessync.sync.pull import local_copies
from sessync.sync.pull.install import Installation
from sessync.sync.push import find_base, session
from sessync.sync.push.session import Pushed
from tests.sync.simulation import Simulation
from tests.sync.wider_simulation import WiderSimulation

LONG = int(os.environ.get("SESSYNC_LONG_TESTS", "0"))


@pytest.mark.parametrize("machine", [Simulation, WiderSimulation])
def test_nothing_is_lost_and_hosts_agree(machine):
    options = settings(max_examples=LONG or 25, stateful_step_count=25, derandomize=not LONG)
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


def only(*rules):
    """The machine with just these rules, which finds a fault sooner. A long run uses them all."""
    others = (name for name, member in vars(Simulation).items() if hasattr(member, RULE_MARKER))
    plain = {
        name: inspect.unwrap(getattr(Simulation, name)) for name in others if name not in rules
    }
    return Simulation if LONG else type("Narrowed", (Simulation,), plain)


@pytest.mark.parametrize(
    ("sabotage", "rules"),
    [
        (forget_a_rewrite_until_the_transcripts_turn, ["talk", "rewrite_beside_side_files"]),
        (replace_local_bytes_that_are_not_stored, ["talk", "act"]),
        (let_a_shrunken_file_replace_the_tip, ["talk", "rewrite", "act"]),
        (delete_packed_objects_by_depth, ["talk", "talk_on_two_hosts", "act"]),
    ],
)
def test_a_broken_invariant_is_caught(sabotage, rules, monkeypatch):
    sabotage(monkeypatch)
    options = settings(
        max_examples=2000,
        stateful_step_count=25,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    with pytest.raises((AssertionError, DamagedError)):
        run_state_machine_as_test(only(*rules), settings=options)
