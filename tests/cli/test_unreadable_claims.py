"""After ``sudo claude``, the files that say which sessions are open may not be read."""

import os
import sys
import time
import uuid
from types import SimpleNamespace

import pytest

from tests.cases.local_host import ID, LocalHost, append, line, said
from tests.support.machine import SCRIPTS
from tests.support.programs import require_program

GONE = (1 << 22) + 1
"""Above any system's highest pid."""


@pytest.fixture
def scene(tmp_path):
    """B holds a session that has gone on, and lacks another."""
    a, b, other = LocalHost(tmp_path, "a"), LocalHost(tmp_path, "b"), str(uuid.uuid4())
    a.write(a.project())
    a.write(a.project(), session_id=other)
    a.sync()
    b.restore(cwd=b.project())
    a.write(a.project(), said(a.project(), "news"))
    a.sync()
    (b.claude_dir / "sessions").mkdir()

    def sessync(*args):
        """File modes bind root too, once it has given up these two rights."""
        rights = "--bounding-set=-dac_override,-dac_read_search"
        as_user = (require_program("setpriv"), rights) if os.geteuid() == 0 else ()
        return b.run(*as_user, SCRIPTS / "sessync", *args, check=False)

    def restore(session_id, *flags):
        return sessync("restore", session_id, "--cwd", b.project(), *flags)

    claims = b.claude_dir / "sessions"
    yield SimpleNamespace(b=b, other=other, claims=claims, restore=restore, sessync=sessync)
    claims.chmod(0o700)


def unreadable_claim(scene, pid):
    path = append(scene.claims / f"{pid}.json", line(pid=pid, sessionId="unrelated"))
    path.chmod(0)
    return path


def test_claims_whose_processes_have_ended_block_nothing(scene):
    unreadable_claim(scene, GONE)
    long_ago = time.time() - 365 * 86400
    os.utime(unreadable_claim(scene, os.getpid()), (long_ago, long_ago))  # A reused pid.
    assert scene.restore(ID).returncode == 0
    assert "news" in scene.b.transcript(ID).read_text()


def test_a_claim_whose_process_runs_is_named_and_blocks_only_what_it_may_hold(scene):
    path = unreadable_claim(scene, os.getpid())
    refused = scene.restore(ID)
    assert refused.returncode == 5
    assert f"Can't read {path}" in refused.stderr
    assert f"Can't read {path}" in scene.sessync("doctor").stdout
    assert scene.restore(scene.other).returncode == 0
    assert scene.restore(ID, "--force").returncode == 0


def test_an_unreadable_folder_blocks_only_while_a_cli_of_that_config_dir_runs(scene):
    b = scene.b
    scene.claims.chmod(0)
    wait = ["claude", "-c", "open(0).read()"]
    with b.popen(*wait, executable=sys.executable, stdin=-1):
        refused = scene.restore(ID)
    assert refused.returncode == 5
    assert f"Can't read {scene.claims}," in refused.stderr
    assert scene.restore(ID).returncode == 0
