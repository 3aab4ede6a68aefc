"""A progress bar that stays out of the way, and out of the imports, when a job is quick."""

import contextlib
import threading
from collections.abc import Iterator

_DELAY_SECONDS = 0.5


class DelayedBar:
    """It counts bytes, unless ``of_bytes`` is false."""

    def __init__(self, label: str, *, of_bytes: bool = True) -> None:
        self._label, self._of_bytes, self._done = label, of_bytes, 0
        self._total: int | None = None
        self._lock, self._finished = threading.Lock(), threading.Event()

    def __enter__(self) -> "DelayedBar":
        self._finished.clear()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Take the bar away, with its threads."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def expect(self, total: int) -> None:
        self._total = total

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count

    def update(self, done: int, total: int) -> None:
        self._done, self._total = done, total

    def _draw(self) -> None:
        if self._finished.wait(_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        transfer: list[progress.ProgressColumn] = [
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
        ]
        count: list[progress.ProgressColumn] = [
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
        ]
        columns = [progress.BarColumn(), *(transfer if self._of_bytes else count)]
        console = Console(stderr=True)
        with progress.Progress(
            self._label,
            *columns,
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task("", total=self._total, completed=self._done)
            while not self._finished.wait(0.1):
                bar.update(task, total=self._total, completed=self._done, refresh=True)
