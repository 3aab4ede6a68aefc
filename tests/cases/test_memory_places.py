"""Memory is synced from and to the folder that the real CLI uses."""

import json
import re
import shutil

import pytest

from sessync.claude import memory_setting
from sessync.ops.ref_job import RefJob
from sessync.remap.origin import describe
from sessync.sync.memory.places import folder_of
from tests.cases.checkouts import (
    APP,
    BLOG,
    SHOP,
    checkout,
    follow,
    memory,
    notes,
    remember,
    set_memory_dir,
    warnings,
    work,
    worktree,
)
from tests.cases.local_host import append


def our_folder(machine, cwd):
    host = machine.open()
    return host.claude.memory_dir(folder_of(host, describe(host.settings, str(cwd))))


def test_in_each_layout_we_look_where_the_real_cli_does(a, model):
    a.env["ANTHROPIC_BASE_URL"] = model.url
    home, found = a.home, {}

    def ask(layout, cwd):
        a.claude("hello", "--no-session-persistence", cwd=cwd)
        (theirs,) = set(re.findall(r"memory at `(.*?)/?`", json.dumps(model.turns[-1])))
        found[layout] = str(our_folder(a, cwd)), theirs

    ask("a clone", top := checkout(a, "app", APP))
    ask("a subdirectory", below := a.project("app/lib"))
    ask("a worktree", tree := worktree(a, top, home / "tree"))
    a.git("clone", "--bare", top, "bare.git", cwd=home)
    ask("a bare repository's worktree", worktree(a, home / "bare.git", home / "of-bare"))
    a.git("-c", "protocol.file.allow=always", "submodule", "add", home / "bare.git", "in", cwd=top)
    ask("a submodule", top / "in")
    ask("no git", plain := a.project("plain"))
    ask("a worktree that was moved", worktree(a, top, home / "old").rename(home / "new"))
    mounted = worktree(a, checkout(a, "outside", SHOP), home / "mounted")
    shutil.rmtree(home / "outside")
    ask("a worktree without its repository, as in a container", mounted)

    set_memory_dir(a.claude_dir / "settings.json", "~/all/")
    ask("the user's settings", plain)
    set_memory_dir(top / ".claude/settings.json", home / "team")
    ask("the project's settings", top)
    ask("the project's settings, from below", below)
    set_memory_dir(top / ".claude/settings.local.json", "~/mine")
    ask("the local settings", top)
    ask("the local settings, from a worktree", tree)
    set_memory_dir(plain / ".claude/settings.local.json", "relative")
    ask("a value that the CLI rejects", plain)

    assert {layout: pair for layout, pair in found.items() if pair[0] != pair[1]} == {}
    assert len(set(found.values())) == 9


def test_the_managed_settings_come_first(a, monkeypatch, tmp_path):
    monkeypatch.setattr(memory_setting, "_MANAGED", tmp_path)
    set_memory_dir(a.project() / ".claude/settings.local.json", "~/mine")
    for file in ("managed-settings.json", "managed-settings.d/1.json", "managed-settings.d/2.json"):
        set_memory_dir(tmp_path / file, f"~/{file}")
        assert our_folder(a, a.project()) == a.home / file


def test_memory_goes_from_a_bare_repository_s_worktree_to_this_host_s_own_setting(a, b, c):
    a.git("clone", "--bare", checkout(a, "seed", APP), "app.git", cwd=a.home)
    a.git("remote", "set-url", "origin", APP, cwd=a.home / "app.git")
    a.write(worktree(a, a.home / "app.git", a.home / "tree"), session_id="one")
    remember(memory(a, a.home / "app.git"), "from-a")
    a.sync()

    clone, vault = checkout(b, "clone", APP), b.home / "vault"
    set_memory_dir(clone / ".claude/settings.local.json", vault)
    append(vault / "photo.png", b"no note")
    b.restore("one", cwd=clone)
    remember(vault, "from-b")
    b.write(clone, session_id="two")
    b.sync()
    follow(a)
    assert notes(vault) == notes(memory(a, a.home / "app.git")) == ["from-a", "from-b"]

    c.restore("two", cwd=(third := checkout(c, "clone", APP)))
    assert sorted(path.name for path in memory(c, third).iterdir()) == ["from-a.md", "from-b.md"]
    assert not (c.home / "vault").exists()


@pytest.mark.parametrize("by", ["the user's settings", "each project's"])
def test_a_shared_folder_is_a_memory_of_its_own_that_no_ref_empties(a, b, c, by):
    for host in (a, b):
        tops = checkout(host, "shop", SHOP), checkout(host, "blog", BLOG)
        for top in tops if by == "each project's" else [host.home]:
            set_memory_dir(top / ".claude/settings.json", "~/notes")
        for top in tops:
            host.write(top, session_id=f"{top.name}-{host.name}")
        remember(host.home / "notes", host.name)
        host.sync()
    work(c, shop := checkout(c, "shop", SHOP), "shop-c")
    for host in (a, b, c):
        follow(host)

    assert notes(a.home / "notes") == notes(b.home / "notes") == ["a", "b"]
    assert notes(memory(c, shop)) == ["shop-c"]
    for ref in ("pr-1", "pr-2"):
        RefJob(a.open(), ref, str(a.home / "shop")).start()
        assert notes(a.home / "notes") == ["a", "b"]


def test_a_setting_that_names_the_home_is_refused_and_said(a, b):
    top = checkout(a, "app", APP)
    set_memory_dir(top / ".claude/settings.json", a.home)
    remember(a.home, "diary")
    a.write(top, session_id="one")
    a.sync()

    assert "holds the home" in warnings(a)
    assert not list(a.store.glob("memory/*"))


def test_a_changed_setting_takes_the_memory_along(a):
    work(a, top := checkout(a, "app", APP), "one")
    set_memory_dir(top / ".claude/settings.local.json", "~/vault")
    follow(a)
    assert notes(a.home / "vault") == notes(memory(a, top)) == ["one"]
