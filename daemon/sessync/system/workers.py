"""Forked copies of this process, which give one job the use of several cores."""

import contextlib
import os
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing import get_context, parent_process
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from sessync.errors import SessyncError
from sessync.system import locks

R = TypeVar("R")

_RESULT, _FAILURE = -1, -2
"""A worker's other messages begin with the number of a relayed function."""
_TURN_SECONDS = 0.05
_serving = threading.local()


class Workers(Generic[R]):
    """Runs ``job`` for the threads that ``call`` it. Its results and errors must pickle.

    A worker is killed by ``close``, or with this process, so the job must survive that.
    """

    def __init__(self, job: Callable[[int], R]) -> None:
        self._job, self._is_closed = job, False
        self._relayed: list[Callable[..., None]] = []
        self._processes: list[BaseProcess] = []
        self._free: SimpleQueue[Connection] = SimpleQueue()

    def relayed(self, function: Callable[..., None]) -> Callable[..., None]:
        """A stand-in, with which a job runs ``function`` in this process. Ask before ``start``."""
        number = len(self._relayed)
        self._relayed.append(function)

        def stand_in(*arguments: object) -> None:
            if pipe := getattr(_serving, "pipe", None):
                pipe.send((number, arguments))
            else:
                function(*arguments)

        return stand_in

    def start(self, count: int, threads: int, prepare: Callable[[], None]) -> None:
        """Fork workers, which each run ``prepare`` and then serve with that many threads.

        The process must have no other thread, and no open connection that they would share.
        Raises ``OSError`` or ``EOFError`` unless all are ready, as under a limit on processes.
        """
        context, ends = get_context("fork"), []
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for core in random.sample(sorted(os.sched_getaffinity(0)), count):
                ours, theirs = zip(*(context.Pipe() for _ in range(threads)), strict=True)
                worker = context.Process(target=self._work, args=(core, theirs, prepare))
                worker.start()
                self._processes.append(worker)
                ends.append(ours)
                for end in theirs:
                    end.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        for ours in ends:
            ours[0].recv()
        for one_of_each in zip(*ends, strict=True):
            for end in one_of_each:
                self._free.put(end)

    def call(self, argument: int) -> R:
        """Wait for the job's result, or raise its error."""
        pipe, relay_error = self._free.get(), None
        try:
            pipe.send(argument)
            while (message := pipe.recv())[0] >= 0:
                try:
                    self._relayed[message[0]](*message[1])
                except Exception as error:  # Read on, or the next call would get this result.
                    relay_error = error
        except (EOFError, OSError):
            if self._is_closed:
                raise CancelledError from None
            raise SessyncError(
                "One of sessync's processes was killed, perhaps for lack of memory. Nothing is "
                "lost. Run the command again: `taskset -c 0` before it keeps it to one process."
            ) from None
        finally:
            self._free.put(pipe)
        if message[0] == _FAILURE:
            raise message[1]
        if relay_error:
            raise relay_error
        result: R = message[1]
        return result

    def close(self) -> None:
        """End the workers at once. A call that still waits raises ``CancelledError``."""
        self._is_closed = True
        for worker in self._processes:
            worker.kill()
        for worker in self._processes:
            worker.join()

    def _work(self, core: int, pipes: tuple[Connection, ...], prepare: Callable[[], None]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears a terminal's too.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        with contextlib.suppress(OSError):
            # Threads take a quarter more CPU if they pass the interpreter from core to core, and
            # some more if each system call lets another in.
            os.sched_setaffinity(0, [core])
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        sys.setswitchinterval(_TURN_SECONDS)
        locks.expect_to_wait()
        try:
            prepare()
            for pipe in pipes:
                threading.Thread(target=self._serve, args=[pipe], name="sessync-session").start()
            pipes[0].send("ready")
            if parent := parent_process():
                parent.join()
        finally:
            os._exit(1)

    def _serve(self, pipe: Connection) -> None:
        _serving.pipe = pipe
        with pipe, contextlib.suppress(EOFError, OSError):
            while True:
                pipe.send(self._outcome(pipe.recv()))

    def _outcome(self, argument: int) -> tuple[int, Any]:
        try:
            return _RESULT, self._job(argument)
        except Exception as error:
            error.add_note(traceback.format_exc())
            return _FAILURE, error
