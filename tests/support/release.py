"""The last release, installed from the git history, to run beside this checkout's code."""

import fcntl
import os
import shutil
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import click
import pytest

from tests.support.machine import Machine
from tests.support.programs import REPO, require_program

COMMIT = "1b591de"
WHEELHOUSE = REPO / ".venv/wheelhouse"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The folder with the release's ``sessync`` and ``python``, for ``Machine.install``.

    It is installed once for all of a test run's workers.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "release"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            _install(folder)
            (folder / "done").touch()
    return folder / "venv/bin"


@pytest.fixture
def released(machines, release):
    """Like ``machines``, but each runs the release. ``machine.install()`` upgrades one."""
    return lambda *args, **options: machines(*args, **options).install(release)


def released_text(release, path):
    """A file of the release's source tree, such as an example in its docs."""
    with tarfile.open(release.parents[1] / "sessync.tar") as source:
        return source.extractfile(f"sessync/{path}").read().decode()


def _install(folder):
    """Build and install the release offline. It borrows this environment's libraries."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not WHEELHOUSE.is_dir():
        give_up("Run `make setup` first.")
    builder, source, target = Machine(folder), folder / "sessync.tar", folder / "venv"
    git = (require_program("git"), "-c", "safe.directory=*", f"--git-dir={REPO / '.git'}")
    archive = ("archive", "--prefix=sessync/", f"--output={source}", COMMIT)
    if builder.run(*git, *archive, check=False).returncode:
        give_up(f"Commit {COMMIT} is not in the git history. Use a full clone.")
    venv.create(target, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", target / "bin/python", "--quiet")
    offline = ("--disable-pip-version-check", "--no-index", "--find-links", WHEELHOUSE)
    builder.run(*pip, "install", *offline, "--no-deps", source, timeout=300)
    # Python doesn't read .pth files in a folder that is added so, which keeps this checkout out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(target)}))
    (packages / "libraries.pth").write_text(str(Path(click.__file__).parents[1]))
    imported = builder.install(target / "bin").sdk("import sessync; print(sessync.__file__)")
    assert Path(imported.strip()).is_relative_to(packages)
