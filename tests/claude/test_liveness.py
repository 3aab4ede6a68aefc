"""Claims that the real CLI makes are in ``tests/cases/test_real_cli_left_open.py``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sessync.claude.liveness import liveness
from sessync.system.macos import SWITCH
from sessync.system.processes import Liveness
from tests.cases.local_host import ID, append, line
from tests.support.programs import require_program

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


def start_by_ps(pid):
    command = [require_program("ps"), "-o", "lstart=", "-p", str(pid)]
    return subprocess.check_output(command, env={"LC_ALL": "C", "TZ": "UTC"}, text=True).strip()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, Liveness.LIVE),
        ({"procStart": "Mon Jan  5 10:00:00 2015"}, Liveness.CLOSED),
        ({"pid": (1 << 31) - 1}, Liveness.CLOSED),
        ({"pid": (1 << 31) - 1, "pidDomain": "linux:abc:pid:[4026532]"}, Liveness.UNKNOWN),
        ({"procStart": None, "pidDomain": None}, Liveness.UNKNOWN),
    ],
    ids=["running", "reused pid", "gone", "devcontainer", "older CLI"],
)
def test_a_claim_is_checked_on_macos(tmp_path, monkeypatch, changes, expected):
    monkeypatch.setenv(SWITCH, "1")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    claim(tmp_path, **{"pidDomain": "darwin", "procStart": start_by_ps(os.getpid())} | changes)
    assert liveness(tmp_path, ID) is expected


def test_a_macs_claim_counts_as_live_in_its_devcontainer(tmp_path):
    claim(tmp_path, pid=(1 << 31) - 1, pidDomain="darwin", procStart="Mon Jan  5 10:00:00 2015")
    assert liveness(tmp_path, ID) is Liveness.UNKNOWN


def test_stale_and_broken_claims_do_not_hide_a_live_one(tmp_path):
    claim(tmp_path, "1", procStart="1")
    append(tmp_path / "sessions/2.json", b'{"pid":')
    (tmp_path / "sessions/3.json").mkdir()
    assert liveness(tmp_path, ID) is Liveness.CLOSED
    claim(tmp_path, "4")
    assert liveness(tmp_path, ID) is Liveness.LIVE


@pytest.mark.parametrize("as_macos", ["0", "1"])
def test_a_process_that_nobody_has_reaped_is_closed(tmp_path, monkeypatch, as_macos):
    monkeypatch.setenv(SWITCH, as_macos)
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        claim(tmp_path, process=child.pid)
        assert liveness(tmp_path, ID) is Liveness.CLOSED
