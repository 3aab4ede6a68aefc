"""One state folder that changes hands, and one home with two machines, as real processes."""

import json
import os
import shlex

import pytest

from tests.support.desk import Session, settings_of
from tests.support.programs import require_program
from tests.support.wait import wait_until


def state_folders(machine):
    return sorted(machine.home.glob(".local/state/sessync/*/state.db"))


def objects(machine):
    return sorted((machine.root.parent / "store").rglob("*"))


def test_an_upgrade_finds_the_releases_daemon_and_goes_on_with_its_state(released):
    a = released()
    session = Session(settings_of(a), a.project()).say("before")
    a.sessync("sync")
    with a.daemon():
        a.install()
        assert json.loads(a.sessync("status", "--json").stdout)["daemon"]
        assert "already running" in a.sessync("daemon", check=False).stderr
    before = objects(a)
    assert json.loads(a.sessync("status", "--json").stdout)["unsent"] == []
    a.sessync("sync")
    assert (objects(a), len(state_folders(a))) == (before, 1)
    assert session.is_stored()


@pytest.mark.skipif(os.geteuid() or not os.path.exists("/etc/machine-id"), reason="mounts an id")
def test_two_machines_with_one_home_each_run_a_daemon(machines):
    a = machines()
    (a.root / "id").write_text("0" * 32)
    mounted = f'mount --bind {shlex.quote(str(a.root))}/id /etc/machine-id && exec "$@"'
    on_b = (require_program("unshare"), "--mount", "sh", "-c", mounted, "sh")
    session = Session(settings_of(a), a.project()).say("hello")

    def is_probed_ready():
        probe = (a.python, "-m", "sessync.service.probe", "GET", "/readyz")
        return a.run(*probe, check=False).returncode == 0

    a.sessync("sync")
    before = objects(a)
    with a.popen(*on_b, "sessync", "daemon", env={"SESSYNC_HOST": "b"}) as daemon_b:
        try:
            wait_until(is_probed_ready)  # As from an app's container, which is another machine.
            with a.daemon():
                assert len(state_folders(a)) == 2
                assert objects(a) == before
                session.say("seen by both").wait_until_stored()
        finally:
            daemon_b.terminate()
    assert daemon_b.returncode == 0
    (restored,) = json.loads(a.sessync("restore", session.id, "--json").stdout)
    assert (restored["siblings"], len(a.transcripts())) == ([], 1)
