"""The daemon as a process."""

import asyncio
import json
import os
import pty
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessync.backends.keys import Key
from sessync.service.client import call, socket_path
from tests.support.desk import Session, claim, settings_of, stored
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until


def session_on(machine, project="src/app"):
    return Session(settings_of(machine), machine.project(project))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_flushes_even_a_torn_last_line(machines, ending):
    a = machines(store=None)
    with a.daemon() as daemon:
        session = session_on(a).say("private words").append(b'{"torn')
        assert daemon.stop(ending) == 0
    assert session.is_stored()
    assert not socket_path(settings_of(a)).exists()
    assert "private words" not in daemon.log
    assert "src" not in daemon.log.replace(str(a.root), "")


def test_a_host_that_dies_has_its_work_stored_and_leaves_no_lock(machines):
    a = machines()
    with a.daemon() as daemon:
        session = session_on(a).say("before")
        session.wait_until_stored()
        daemon.stop(signal.SIGKILL)
    assert call(settings_of(a), "GET", "/healthz") is None
    session.say("while it was dead")
    with a.daemon():
        session.wait_until_stored()


def test_sigterm_in_an_outage_fails_at_the_deadline_and_says_what_is_unsent(machines, bucket):
    a = machines(store=bucket)
    with SlowLink(bucket.server.port) as link:
        link.down = True
        with a.daemon("--endpoint", link.url, "--flush-deadline", "1") as daemon:
            session = session_on(a).say("offline")
            assert daemon.stop() == 4
    assert f"Unsent: {session.path.stat().st_size} bytes of {session.id}" in daemon.log


def test_a_store_that_returns_before_the_deadline_gets_everything(machines, bucket):
    a = machines(store=bucket)
    with SlowLink(bucket.server.port) as link:
        link.down = True
        with a.daemon("--endpoint", link.url) as daemon:
            session = session_on(a).say("offline")
            daemon.process.terminate()
            daemon.wait_for("stopping")
            link.down = False
            assert daemon.process.wait(40) == 0
    assert session.is_stored()


def test_hung_requests_do_not_keep_it_past_the_deadline(machines, bucket):
    a = machines(store=bucket)
    with (
        SlowLink(bucket.server.port) as link,
        a.daemon("--endpoint", link.url, "--flush-deadline", "1") as daemon,
    ):
        session_on(a).say("online").wait_until_stored()
        link._delay = 3600
        sessions = [session_on(a).say("hung") for _ in range(3)]
        assert daemon.stop(timeout=20) == 4
        link._loop.call_soon_threadsafe(lambda: [t.cancel() for t in asyncio.all_tasks()])
    assert all(session.id in daemon.log for session in sessions)


def test_renewed_credentials_are_picked_up(machines, bucket):
    a = machines(store=bucket)
    (file := a.home / ".aws/credentials").parent.mkdir()
    profile = f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key="
    file.write_text(f"{profile}expired")
    session = session_on(a).say("hello")
    with a.daemon(env={"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}) as daemon:
        daemon.wait_for("rejected the credentials")
        file.write_text(f"{profile}{SECRET_KEY}")
        session.wait_until_stored()


def test_each_config_dir_has_one_daemon_and_its_own_state(machines):
    a = machines()
    other = {"CLAUDE_CONFIG_DIR": a.home / "work-claude"}
    with a.daemon() as first, a.daemon(env=other) as second:
        refused = a.sessync("daemon", check=False)
        assert refused.returncode == 1
        assert (
            f"already running for this config dir and store (pid {first.process.pid})"
            in refused.stderr
        )
        for daemon, settings in ((first, settings_of(a)), (second, settings_of(a, **other))):
            Session(settings, a.project()).say("hello").wait_until_stored()
            status = call(settings, "GET", "/v1/status")
            assert (status["pid"], status["sessions"]) == (daemon.process.pid, 1)


def test_a_missing_key_ends_it_before_it_is_ready(machines):
    a = machines()
    session_on(a).say("hello")
    a.sessync("sync", env={"SESSYNC_KEY": Key.generate().text})
    done = a.sessync("daemon", check=False)
    assert done.returncode == 6
    assert "sessync key import" in done.stderr
    assert "ready" not in done.stderr


@pytest.mark.parametrize(
    ("args", "env", "says"),
    [
        (["--ref", "pr"], {}, "--cwd"),
        (["--ref", "pr", "--cwd", "/w"], {"SESSYNC_STORE": None}, "explicit store"),
        (["--listen", "9477"], {}, "HOST:PORT"),
        (["--listen", "127.0.0.1:0"], {"SESSYNC_TOKEN": ""}, "SESSYNC_TOKEN is empty"),
    ],
)
def test_bad_usage_names_the_remedy(machines, args, env, says):
    done = machines().sessync("daemon", *args, env=env, check=False)
    assert done.returncode == 2
    assert says in done.stderr


def test_sighup_reloads_the_config_unless_it_is_bad(machines, tmp_path):
    a = machines(store=None)
    config = tmp_path / "config.yaml"
    a.env["SESSYNC_CONFIG"] = config
    config.write_text(f"store: {tmp_path}/first\nexclude: [held]\n")
    held, free = session_on(a, "held").say("hello"), session_on(a, "free")
    with a.daemon() as daemon:
        config.write_text("stoer: typo\n")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for("the old config stays in force")
        free.say("hello").wait_until_stored()
        assert held.stored() is None

        config.write_text(f"store: {tmp_path}/first\n")
        daemon.process.send_signal(signal.SIGHUP)
        held.wait_until_stored()

        config.write_text(f"store: {tmp_path}/second\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(stored(settings_of(a), held.id)))
        assert call(settings_of(a), "GET", "/v1/status")["store"] == f"{tmp_path}/second"


def test_closing_its_terminal_flushes_and_ends_it(machines):
    a, (terminal, inside) = machines(), pty.openpty()
    with a.popen("sessync", "daemon", stderr=inside) as process:
        try:
            os.close(inside)
            wait_until(lambda: b"ready" in os.read(terminal, 4096))
            session = session_on(a).say("hello").append(b"torn")
            os.close(terminal)
            process.send_signal(signal.SIGHUP)
            assert process.wait(40) == 0
        finally:
            process.kill()
    assert session.is_stored()


def test_systemd_hears_ready_watchdog_reloading_and_stopping(machines):
    name, heard = f"sessync-test-{os.getpid()}", []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(30)

        def expect(state):
            while not (message := systemd.recv(256).decode()).startswith(state):
                heard.append(message)
            return message

        env = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "600000"}
        with machines().daemon(env=env, ready=False) as daemon:
            expect("READY=1")
            expect("WATCHDOG=1")
            daemon.process.send_signal(signal.SIGHUP)
            assert "\nMONOTONIC_USEC=" in expect("RELOADING=1")
            expect("READY=1")
            daemon.process.terminate()
            expect("STOPPING=1")
            assert daemon.process.wait(40) == 0
    assert set(heard) <= {"WATCHDOG=1"}


def test_daemon_sync_and_restore_can_run_at_once(machines):
    a = machines()
    session = session_on(a).say("start")
    claim(a.claude_dir, session.id)
    written = [session.path.read_bytes()]
    with a.daemon(), ThreadPoolExecutor() as pool:
        session.wait_until_stored()
        commands = [("sync",), ("restore", session.id)] * 2
        runs = [pool.submit(a.sessync, *command, check=False) for command in commands]

        def write_while_they_run():
            written.append(b'{"type":"note","n":%d}\n' % len(written))
            session.append(written[-1])
            return all(run.done() for run in runs)

        wait_until(write_while_they_run, 120)
    assert [run.result().returncode for run in runs] == [0] * 4, [r.result().stderr for r in runs]
    assert session.stored() == session.path.read_bytes() == b"".join(written)
    assert json.loads(a.sessync("restore", session.id, "--json").stdout)[0]["siblings"] == []
