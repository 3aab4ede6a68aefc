"""Read a stored session without restoring it."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from sessync.remap.origin import Origin
from sessync.store.branches import Branch
from sessync.store.objects import SessionObjects
from sessync.store.replay import Renderer
from sessync.store.tree import around_damage


@contextlib.contextmanager
def checked_out(
    objects: SessionObjects,
    branch: Branch,
    *,
    wanted: Callable[[str], bool] = lambda _path: True,
    here: Origin | None = None,
    rules: tuple[tuple[str, str], ...] = (),
) -> Iterator[dict[str, Path]]:
    """A branch's files by logical path, in a private temporary directory.

    Lines are remapped to ``here``, or else left as their hosts wrote them.
    """
    with tempfile.TemporaryDirectory(prefix="sessync-") as directory:
        names = (Path(directory, str(number)) for number in itertools.count())

        def render() -> Renderer:
            renderer = Renderer(lambda _logical: next(names), here, rules, wanted=wanted)
            renderer.replay(objects.commits_to(branch.tip))
            renderer.unite(objects, branch, {})
            return renderer

        rendered = objects.retry_if_listing_changed(lambda: around_damage(objects, render))
        yield {logical: file.path for logical, file in rendered.files.items()}
