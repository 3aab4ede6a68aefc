import json
import os
import signal
import sys

import pytest

from sessync.errors import SessyncError
from sessync.ops.ref_job import RefJob
from sessync.service.client import call
from sessync.store.refs import read_ref
from sessync.sync.local.host import Host
from tests.support.desk import Session, claim, settings_of
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until

PROBE = (sys.executable, "-m", "sessync.service.probe")


def sidecar(machine, *args, **options):
    return machine.daemon("--ref", "pr-1", "--cwd", machine.project(), *args, **options)


def ref_of(machine):
    return [entry.session_id for entry in read_ref(Host(settings_of(machine)).store, "pr-1")]


def earlier_job(machine):
    run = RefJob(Host(settings_of(machine)), "pr-1", str(machine.project()))
    run.start()
    session = Session(settings_of(machine), machine.project()).say("an earlier job")
    run.finish()
    return session, run


def test_the_ref_goes_to_the_first_session_and_then_to_one_that_a_flush_names(machines):
    a = machines()
    settings = settings_of(a)
    leftover = Session(settings, a.project()).say("another pull request")
    with sidecar(a):
        stranger = Session(settings, a.project("elsewhere")).say("not this job's")
        first = Session(settings, a.project()).say("first")
        wait_until(lambda: ref_of(a) == [first.id])
        second = Session(settings, a.project()).say("second")
        second.wait_until_stored()
        assert json.loads(a.run(*PROBE, "POST", "/v1/flush").stdout)["session_id"] == first.id
        call(settings, "POST", "/v1/flush", {"session_id": second.id})
    assert ref_of(a) == [second.id]
    assert leftover.stored() is stranger.stored() is None
    assert a.run(*PROBE, "GET", "/readyz", check=False).returncode == 1


def test_it_is_not_ready_until_the_store_is_back_and_the_session_restored(machines, bucket):
    session, _ = earlier_job(machines(store=bucket))
    with SlowLink(bucket.server.port) as link:
        b = machines(store=bucket, env={"AWS_ENDPOINT_URL": link.url})
        link.down = True
        with sidecar(b, ready=False) as daemon:
            daemon.wait_for("waiting for the store")
            assert call(settings_of(b), "GET", "/healthz")
            for method, path in (("GET", "/readyz"), ("POST", "/v1/flush")):
                with pytest.raises(SessyncError, match=r"starting|not restored"):
                    call(settings_of(b), method, path)
            link.down = False
            daemon.wait_for("ready")
            assert "an earlier job" in b.transcript(session.id).read_text()


def test_stopped_before_it_could_restore_it_fails_only_if_something_is_unsent(machines):
    a = machines(store="s3://bucket")  # whose endpoint refuses connections
    for status in (0, 4):
        with sidecar(a, "--flush-deadline", "0.5", ready=False) as daemon:
            daemon.wait_for("listening")
            assert daemon.stop() == status
        Session(settings_of(a), a.project()).say("hello")


def test_restarted_beside_a_running_agent_it_leaves_the_files_alone(machines):
    session, other_run = earlier_job(machines())
    b = machines()
    with sidecar(b) as daemon:
        daemon.stop(signal.SIGKILL)
    claim(b.claude_dir, session.id)
    session.say("a parallel job")
    other_run.finish()
    before = b.transcript(session.id).read_bytes(), b.transcript(session.id).stat().st_ino
    with sidecar(b) as daemon:
        assert "left alone" in daemon.log
    assert (b.transcript(session.id).read_bytes(), b.transcript(session.id).stat().st_ino) == before


def test_the_real_cli_continues_beside_a_sidecar_that_sees_other_paths(machines, model, tmp_path):
    for number in range(2):
        pod = machines()
        workspace, volume = pod.home / f"workspace-{number}", tmp_path / f"volume-{number}"
        volume.mkdir()
        os.symlink(volume, pod.claude_dir)
        flags = ("--claude-dir", volume, "--agent-claude-dir", pod.claude_dir)
        with pod.daemon("--ref", "pr-1", "--cwd", workspace, *flags):
            workspace.mkdir()
            pod.claude(f"job-{number}", "--continue", cwd=workspace)
    assert "job-0" in json.dumps(model.turns[-1]["messages"])
