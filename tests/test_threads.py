import subprocess
import sys
import threading

import pytest

from sessync.system import locks
from sessync.system.threads import Threads
from tests.support.wait import wait_until


def running(name):
    return [thread for thread in threading.enumerate() if thread.name == f"sessync-{name}"]


def test_a_thread_is_reused_also_after_a_failure():
    pool = Threads("reused")
    first = pool.submit(threading.current_thread).result()
    with pytest.raises(ZeroDivisionError):
        pool.submit(lambda: 1 / 0).result()
    assert pool.submit(threading.current_thread).result() is first
    pool.close()
    assert not running("reused")
    assert pool.submit(lambda: 7).result() == 7


def test_no_job_waits_for_another_and_closing_waits_for_none():
    pool, met = Threads("side-by-side"), threading.Barrier(21)
    jobs = [pool.submit(met.wait) for _ in range(20)]
    pool.close()
    assert {met.wait(30), *(job.result() for job in jobs)} == set(range(21))


def test_idle_threads_end_and_lose_no_job_that_comes_meanwhile():
    pool = Threads("idle", idle_seconds=0.00001)
    assert [pool.submit(lambda n=n: n).result(30) for n in range(2000)] == list(range(2000))
    wait_until(lambda: not running("idle"))


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    program = """if True:
        import os
        from sessync.system.threads import Threads
        pool = Threads("forked")
        pool.submit(int).result()
        if os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        os._exit(pool.submit(lambda: 7).result(30))
    """
    assert subprocess.run([sys.executable, "-c", program], env={}, check=False).returncode == 7


def test_a_wait_for_an_own_thread_is_said_later_than_one_for_another_process(tmp_path, monkeypatch):
    delays, timer, path = [], threading.Timer, tmp_path / "lock"
    monkeypatch.setattr(threading, "Timer", lambda *given: delays.append(given[0]) or timer(*given))

    def wait_for_it():
        with locks.locked(path):
            pass

    def hold_up_one():
        waits, job = len(delays), Threads("waiting", idle_seconds=0).submit(wait_for_it)
        wait_until(lambda: len(delays) > waits)
        return job

    with locks.locked(path):
        job = hold_up_one()
    job.result(30)
    with path.open("ab") as foreign:
        assert locks.try_lock(foreign.fileno())
        job = hold_up_one()
    job.result(30)
    assert delays == [10, 1]
