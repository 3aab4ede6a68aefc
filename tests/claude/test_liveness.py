"""Claims that the real CLI makes are in ``tests/cases/test_real_cli_left_open.py``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sessync.claude.liveness import liveness
from sessync.system.processes import Liveness
from tests.cases.local_host import ID, append, line

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def claim(root, name="1", process=None, **changes):
    pid = process or os.getpid()
    started = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    fields = {"pid": pid, "sessionId": ID, "procStart": started} | changes
    append(root / f"sessions/{name}.json", line(**fields))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, Liveness.LIVE),
        ({"sessionId": "other"}, Liveness.CLOSED),
        ({"procStart": "1"}, Liveness.CLOSED),
        ({"pid": (1 << 31) - 1}, Liveness.CLOSED),
        ({"procStart": "Mon Jan 5 10:00:00 2026"}, Liveness.UNKNOWN),
        ({"pidDomain": "linux:elsewhere:pid:[1]"}, Liveness.UNKNOWN),
        ({"pid": "12"}, Liveness.UNKNOWN),
    ],
    ids=["running", "other session", "reused pid", "gone", "odd start", "container", "odd pid"],
)
def test_a_claim_is_checked_against_its_process(tmp_path, changes, expected):
    claim(tmp_path, **changes)
    assert liveness(tmp_path, ID) is expected


def test_stale_and_broken_claims_do_not_hide_a_live_one(tmp_path):
    claim(tmp_path, "1", procStart="1")
    append(tmp_path / "sessions/2.json", b'{"pid":')
    (tmp_path / "sessions/3.json").mkdir()
    assert liveness(tmp_path, ID) is Liveness.CLOSED
    claim(tmp_path, "4")
    assert liveness(tmp_path, ID) is Liveness.LIVE


def test_a_process_that_nobody_has_reaped_is_closed(tmp_path):
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        claim(tmp_path, process=child.pid)
        assert liveness(tmp_path, ID) is Liveness.CLOSED
