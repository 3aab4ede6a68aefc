"""A progress bar that stays out of the way, and out of the imports, when a job is quick."""

import threading

_DELAY_SECONDS = 0.5


class DelayedBar:
    def __init__(self, label: str) -> None:
        self._label, self._done = label, 0
        self._total: int | None = None
        self._lock, self._finished = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> "DelayedBar":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def expect(self, total: int) -> None:
        self._total = total

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count

    def _draw(self) -> None:
        if self._finished.wait(_DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

        columns = (self._label, BarColumn(), DownloadColumn(), TransferSpeedColumn())
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=self._total, completed=self._done)
            while not self._finished.wait(0.1):
                bar.update(task, total=self._total, completed=self._done)
