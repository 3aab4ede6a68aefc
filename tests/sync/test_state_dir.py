"""Machines that share a home, and machines that only seem to change."""

import os
import platform
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessync.config import load_settings
from sessync.sync.local.state_dir import (
    DAEMON_LOCK,
    claim_state_directory,
    socket_in,
    state_directory,
)
from sessync.system import machine
from sessync.system.locks import locked


@pytest.fixture
def become(tmp_path, scratch_home, monkeypatch):
    """Make this process another machine with the same home, and return its settings."""

    def become(machine_id, name="host", *, disk="ext4", container=False):
        device = scratch_home.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        (tmp_path / "id").write_text(f"{machine_id}\n")
        (tmp_path / "mounts").write_text(
            "7 1 0:999 / /srv rw - nfs4 nas:/srv rw\n"
            f"9 1 {number} / /home rw shared:1 - {disk} x rw\n"
        )
        monkeypatch.setattr(machine, "_MACHINE_IDS", [tmp_path / "id"])
        monkeypatch.setattr(machine, "_MOUNTS", tmp_path / "mounts")
        monkeypatch.setattr(machine, "_CONTAINER_MARKS", ["/"] if container else [])
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setattr(platform, "node", lambda: name)
        return load_settings()

    return become


@pytest.mark.parametrize(
    ("ids", "disk"),
    [("ab", "ext4"), ("ab", "nfs4"), ("aa", "nfs4"), (["", ""], "fuse.sshfs")],
    ids=["unknown disk", "NFS", "clones", "no ids"],
)
def test_machines_that_share_a_home_each_keep_a_folder(become, ids, disk):
    def folders(find):
        return [find(become(id, name, disk=disk)) for id, name in zip(ids, "xy", strict=True)]

    one, two = folders(claim_state_directory)
    assert one != two
    assert sorted(load_settings().state_dir.iterdir()) == [one, two]
    assert folders(state_directory) == folders(claim_state_directory) == [one, two]


@pytest.mark.parametrize("machine_id", ["a", ""], ids=["laptop", "container"])
def test_a_new_host_name_is_no_new_machine(become, machine_id):
    before = claim_state_directory(become(machine_id, "at-home"))
    assert claim_state_directory(become(machine_id, "dhcp-17")) == before


def test_asking_where_the_state_is_writes_nothing(become):
    settings = become("a")
    assert not state_directory(settings).parent.exists()


def test_commands_that_start_at_once_agree(become):
    settings = become("a")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim_state_directory, [settings] * 8))) == 1


def test_the_releases_folder_goes_to_the_machine_that_runs_its_daemon(become):
    released = state_directory(become(""))
    released.mkdir(parents=True)
    with locked(released / DAEMON_LOCK), socket.socket(socket.AF_UNIX) as listener:
        assert claim_state_directory(become("other", disk="nfs")) != released

        socket_in(released).parent.mkdir(mode=0o700, exist_ok=True)
        listener.bind(os.fspath(socket_in(released)))
        listener.listen()
        assert claim_state_directory(become("own", disk="nfs")) == released
        assert state_directory(become("other", disk="nfs")) != released
        socket_in(released).unlink()


def test_only_the_idle_folders_of_containers_are_cleared_away(become):
    first, host = (claim_state_directory(become(id)) for id in "ab")
    gone, running, recent = (claim_state_directory(become(id, container=True)) for id in "cde")
    with locked(running / DAEMON_LOCK):
        for folder in (first, host, gone, running):
            for path in (folder, *folder.iterdir()):
                os.utime(path, (time.time() - 8 * 86400,) * 2)
        new = claim_state_directory(become("f", container=True))
    assert set(first.parent.iterdir()) == {first, host, running, recent, new}
