"""``service install``, with managers that really start the daemon."""

import json
import stat
import sys

import pytest

from sessync.system.macos import SWITCH
from tests.support.desk import Session, settings_of
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.service_manager import managed
from tests.support.systems import on_each_system

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins read /proc")
PASSWORD = "pa$$'word"
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def doctor(machine):
    return {
        c["check"]: c for c in json.loads(machine.sessync("doctor", "--json", check=False).stdout)
    }


@on_each_system
def test_a_store_behind_a_proxy_and_a_helper_on_path_is_reached(machines, bucket, system):
    file = (
        "Library/LaunchAgents/sessync.plist" if system else ".config/systemd/user/sessync.service"
    )
    # Nothing listens at the endpoint. MinIO itself serves as the proxy.
    proxy = f"http://me:{PASSWORD}@127.0.0.1:{bucket.server.port}"
    env = {**NO_KEYS, **system, "SESSYNC_STORE": bucket.url, "http_proxy": proxy}
    with managed(machines(store=None, env=env)) as a:
        keys = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}
        (a.bin / "get-keys").write_text(f"#!/bin/sh\necho '{json.dumps(keys)}'\n")
        (a.bin / "get-keys").chmod(0o755)
        (a.home / "aws").write_text("[default]\ncredential_process = get-keys\n")

        done = a.sessync("service", "install", env={"AWS_CONFIG_FILE": "./aws"})

        assert f"It reaches {bucket.url}." in done.stderr
        assert "pa$$" not in (a.home / file).read_text() + done.stderr
        private = a.home / ".local/share/sessync/sessync.env"
        assert stat.S_IMODE(private.stat().st_mode) == 0o600
        a.sessync("service", "uninstall")
        assert not private.exists()
        assert not (a.home / file).exists()


def test_a_service_that_lacks_the_shells_keys_is_found_out(machines, bucket):
    with managed(machines(store=bucket)) as a:
        done = a.sessync("service", "install", check=False)
        assert done.returncode == 4
        assert "doesn't reach the store: Found no complete credentials" in done.stderr
        checks = doctor(a)
        assert (checks["access"]["level"], checks["service"]["level"]) == ("ok", "failed")


def test_a_manager_that_cant_be_reached_leaves_no_new_file_and_keeps_an_old_one(machines):
    a = machines()
    (a.bin / "systemctl").write_text("#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1\n")
    (a.bin / "systemctl").chmod(0o755)
    unit = a.home / ".config/systemd/user/sessync.service"

    done = a.sessync("service", "install", check=False)
    assert (done.returncode, unit.exists()) == (1, False)
    assert "Failed to connect to bus" in done.stderr
    assert "No service was installed" in done.stderr

    unit.write_text("[Service]\n")
    assert (a.sessync("service", "install", check=False).returncode, unit.exists()) == (1, True)


def test_a_daemon_that_was_started_by_hand_is_not_taken_for_the_service(machines):
    with managed(machines()) as a, a.daemon() as daemon:
        done = a.sessync("service", "install", check=False)
    assert done.returncode == 1
    assert f"(pid {daemon.process.pid})" in done.stderr


def test_a_launch_agent_reports_a_denied_folder_until_it_is_installed_again(machines):
    with managed(machines(env={SWITCH: "1"})) as a:
        project = a.project("Documents/app")
        Session(settings_of(a), project).say("hello")
        project.parent.chmod(0)
        try:
            assert f"keeps the daemon out of {project}" in a.sessync("service", "install").stderr
            assert "Full Disk Access" in doctor(a)["service"]["remedy"]
        finally:
            project.parent.chmod(0o700)

        again = a.sessync("service", "install").stderr
        assert "It reaches" in again
        assert "keeps the daemon out" not in again
        assert (a.home / "calls").read_text().count("bootstrap") > 2
