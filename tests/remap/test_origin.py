"""A batch reads a checkout once, and nothing else gets an old answer."""

from concurrent.futures import ThreadPoolExecutor

from sessync.remap import origin
from sessync.remap.origin import describe, share_readings
from tests.support.repos import git


def test_only_a_batch_gets_an_earlier_reading_and_not_for_long(world, tmp_path, monkeypatch):
    settings, app = world.settings("a"), str(tmp_path / "app")
    git(tmp_path, "init", "--initial-branch=first", app)
    monkeypatch.setattr(origin, "_FRESH_SECONDS", 3600)
    with ThreadPoolExecutor(1, initializer=share_readings, initargs=({},)) as batch:
        batch.submit(describe, settings, app, local_id="one").result()
        git(app, "switch", "--create", "second")
        shared = batch.submit(describe, settings, app, local_id="two").result()
        assert (shared.branch, shared.local_id) == ("first", "two")
        assert describe(settings, app).branch == "second"

        monkeypatch.setattr(origin, "_FRESH_SECONDS", -1)
        assert batch.submit(describe, settings, app).result().branch == "second"
