"""Hand-overs in the interactive CLI, between two hosts that have the daemon and nothing else."""

import json
import re

from tests.support.machine import SCRIPTS
from tests.support.scenes import heard
from tests.support.systems import on_each_system
from tests.support.terminal import Terminal, Window
from tests.support.wait import wait_until

REMOTE = "https://example.com/team/app"


def holds(machine, text):
    return [path for path in machine.transcripts() if text in path.read_text()]


def speak(window, machine, text):
    """Return the session's id, once the reply is in its transcript."""

    def answered():
        rests = {path.stem: path.read_text().partition(text)[2] for path in machine.transcripts()}
        return next((name for name, rest in rests.items() if '"end_turn"' in rest), None)

    window.enter(text)
    return window.wait_until(answered, f"the reply to {text!r}")


def newest(machine):
    return max(machine.transcripts(), key=lambda path: path.stat().st_mtime).stem


def status(machine):
    return json.loads(machine.sessync("status", "--json").stdout)


@on_each_system
def test_a_new_clone_an_old_window_and_a_fork(machines, model, system):
    env = {"SESSYNC_POLL_SECONDS": "0.3", **system}
    laptop, desktop = (machines(name, env=env) for name in ("laptop", "desk"))
    here, there = laptop.project("src/app", REMOTE), desktop.project("code/checkout", REMOTE)
    with laptop.daemon(), desktop.daemon():
        with Window(laptop, cwd=here) as old_window:
            first = speak(old_window, laptop, "alpha-plan")

            # The clone is unknown until Claude is opened in it, and status says so meanwhile.
            wait_until(lambda: status(desktop)["no_place"], what="a session with no place")
            said = desktop.sessync("status").stdout
            assert said.startswith("No place")
            assert f"sessync restore {first[:8]} --cwd ." in said
            with Window(desktop, cwd=there) as window:
                wait_until(lambda: holds(desktop, "alpha-plan"), 30, what="the clone to be noticed")
                second = speak(window, desktop, "beta-work")
                window.close()
            assert status(desktop)["no_place"] == []

            wait_until(lambda: holds(laptop, "beta-work"), what="the desktop's session")
            old_window.close()
        wait_until(lambda: newest(laptop) == second, what="the old window's session to give way")

        with (
            Window(laptop, "claude", "--continue", cwd=here) as ours,
            Window(desktop, "claude", "--continue", cwd=there) as theirs,
        ):
            assert speak(ours, laptop, "gamma-laptop") == second
            assert "beta-work" in heard(model)
            assert "alpha-plan" not in heard(model)
            assert speak(theirs, desktop, "delta-desk") == second
            ours.close()
            theirs.close()

        wait_until(lambda: status(laptop)["sides"], what="the fork")
        with Terminal(laptop, SCRIPTS / "sessync", "resume", cwd=here) as picker:
            picker.wait_for("Resume")
            shown = [picker.screen, laptop.sessync("status").stdout, laptop.sessync("list").stderr]
        for text in (" ".join(text.split()) for text in shown):
            assert f"sessync settle {second[:8]} HOST" in text
            for host, prompt in (("laptop", "gamma-laptop"), ("desk", "delta-desk")):
                assert re.search(rf'{host} (just now|\d+ min ago) "{prompt}"', text)

        with Terminal(desktop, SCRIPTS / "sessync", "settle", second[:8]) as asking:
            asking.wait_for("Which side")
            asking.enter(next(row[0] for row in asking.lines.splitlines() if "delta-desk" in row))
            assert asking.wait_for_exit() == 0
        wait_until(lambda: laptop.transcript(second) in holds(laptop, "delta-desk"))
        wait_until(lambda: holds(laptop, "gamma-laptop") and not status(laptop)["forks"])
        with Window(laptop, "claude", "--continue", cwd=here) as window:
            assert speak(window, laptop, "epsilon-together") == second
        assert "delta-desk" in heard(model)
        assert "gamma-laptop" not in heard(model)
