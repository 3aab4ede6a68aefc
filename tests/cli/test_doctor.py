"""Each thing that can be wrong with a set-up is named, with its remedy."""

import errno
import json

import pytest
from watchdog.observers.api import BaseObserver

from sessync.config import load_settings
from sessync.service.doctor import Level, diagnose
from tests.support.scenes import start_session


def findings(machine, status):
    done = machine.sessync("doctor", "--json", check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return {result["check"]: result for result in json.loads(done.stdout)}


def test_a_sound_set_up_passes_and_the_store_is_left_as_it_was(machines, bucket):
    a = machines(store=bucket)
    start_session(a)
    a.sessync("init")
    a.sessync("hooks", "install")
    with a.daemon():
        assert {result["level"] for result in findings(a, 0).values()} == {"ok"}
    assert bucket.names("probe") == []
    assert "No daemon runs" in a.sessync("doctor").stdout


def bad_config(machine):
    (machine.home / "config.yaml").write_text("stroe: x\n")
    machine.env["SESSYNC_CONFIG"] = "~/config.yaml"


def store_down(machine):
    machine.env["SESSYNC_STORE"] = "s3://bucket/prefix"


def key_lost(machine):
    machine.sessync("init", "--encrypt")
    next(machine.home.glob(".config/sessync/keys/*")).unlink()


def linked_project(machine):
    (machine.claude_dir / "projects/-linked").symlink_to(machine.project())


def service_stopped(machine):
    unit = machine.home / ".config/systemd/user/sessync.service"
    unit.parent.mkdir(parents=True)
    unit.touch()
    (machine.bin / "systemctl").symlink_to("/bin/false")


def executable_moved(machine):
    link = machine.bin / "old-sessync"
    link.symlink_to(machine.run("sh", "-c", "command -v sessync").stdout.strip())
    machine.run(link, "hooks", "install")
    link.unlink()


@pytest.mark.parametrize(
    ("break_it", "check", "remedy"),
    [
        (bad_config, "config", "`store`"),
        (store_down, "access", "--endpoint"),
        (key_lost, "key", "key import"),
        (linked_project, "projects", "real folder"),
        (service_stopped, "service", "service install"),
        (executable_moved, "hooks", "hooks install"),
    ],
)
def test_a_fault_fails_its_own_check_and_names_the_remedy(machines, break_it, check, remedy):
    a = machines()
    start_session(a)
    break_it(a)
    failed = [result for result in findings(a, 1).values() if result["level"] == "failed"]
    assert [result["check"] for result in failed] == [check]
    assert remedy in failed[0]["remedy"]


def test_a_watch_limit_comes_with_its_sysctl(scratch_home, monkeypatch):
    def at_the_limit(_):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    (scratch_home / ".claude/projects").mkdir(parents=True)
    monkeypatch.setattr(BaseObserver, "start", at_the_limit)
    finding = dict(diagnose(load_settings))["watches"]
    assert finding.level is Level.FAILED
    assert "fs.inotify.max_user_watches=" in finding.remedy
