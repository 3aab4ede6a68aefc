"""The TypeScript client, packed from this checkout and installed into an empty application."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.machine import Machine
from tests.support.programs import REPO, require_program

CLIENT = REPO / "clients/typescript"


@dataclass(frozen=True)
class App:
    folder: Path
    node: str

    def command(self, script):
        """Scripts are kept in the application's folder, so that they import what it has."""
        path = self.folder / f"script-{abs(hash(script))}.mjs"
        path.write_text(script)
        return self.node, path


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    node, npm, tools = require_program("node"), require_program("npm"), CLIENT / "node_modules"
    if not tools.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Run `make setup` first.")
    builder = Machine(tmp_path_factory.mktemp("typescript"))
    builder.env["PATH"] += os.pathsep + os.path.dirname(node)
    source, folder = builder.home / "source", builder.project("app")
    shutil.copytree(CLIENT, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(tools)
    offline = ("--offline", "--no-audit", "--no-fund", "--no-update-notifier")
    packed = builder.run(npm, "pack", *offline, cwd=source).stdout.split()[-1]
    (folder / "package.json").write_text('{"type": "module"}')
    builder.run(npm, "install", *offline, source / packed, cwd=folder)
    assert [path.name for path in folder.glob("node_modules/[!.]*")] == ["sessync"]
    for scope in ("@anthropic-ai", "@types"):
        (folder / "node_modules" / scope).symlink_to(tools / scope)
    return App(folder, node)
