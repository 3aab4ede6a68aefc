import threading

import pytest

from sessync.system import threads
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


def test_idle_threads_end_and_lose_no_job_that_comes_meanwhile(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.00001)
    pool = Threads("idle")
    assert [pool.submit(lambda n=n: n).result(30) for n in range(2000)] == list(range(2000))
    wait_until(lambda: not running("idle"))
