"""Sessions and memory reach their own project, and no other."""

import asyncio
import json
import shutil
import time

import claude_agent_sdk as sdk
import pytest

from sessync.errors import NoSuchSessionError, UsageError
from sessync.fulltext.search import search
from sessync.ops.delete import inactive
from sessync.sdk import SessyncStore
from sessync.service.agent.resume import local_copy
from sessync.sync.find import Latest, Query, resolve
from tests.cases.checkouts import (
    APP,
    BLOG,
    GH,
    KIT,
    SHOP,
    checkout,
    follow,
    held,
    memory,
    notes,
    remember,
    warnings,
    work,
    worktree,
)
from tests.cases.local_host import append, said, values


def sessions_of(host, project):
    """The project's sessions, on which listing, pruning, search, the SDK and --latest agree."""
    opened, cwd, listed = host.open(), str(project), host.listed(project)
    assert sorted(card.id for card in inactive(opened, time.time() + 60, cwd)) == listed
    assert sorted({hit.id for hit in search(opened, "hello", Query(cwd)).hits}) == listed

    async def served():
        async with SessyncStore(str(host.store), cwd=cwd) as store:
            found = await store.list_sessions(sdk.project_key_for_directory(cwd))
        return sorted(session["session_id"] for session in found)

    assert asyncio.run(served()) == listed
    if listed:
        assert resolve(opened, Latest(cwd, ())).objects.id in listed
    else:
        with pytest.raises(NoSuchSessionError):
            resolve(opened, Latest(cwd, ()))
    return listed


def test_a_template_joins_no_projects_and_a_fork_is_its_upstream_s(a, b):
    work(a, checkout(a, "shop", SHOP, KIT), "shop")
    work(a, checkout(a, "app", APP), "app")
    blog, fork = checkout(b, "blog", BLOG, KIT), checkout(b, "mine", f"{GH}me/app", APP)
    assert sessions_of(b, blog) == []
    work(b, blog, "blog")
    work(b, fork, "fork")

    assert (follow(b), sessions_of(b, fork)) == (["app"], ["app", "fork"])
    assert sessions_of(b, blog) == held(b, blog) == notes(memory(b, blog)) == ["blog"]
    assert follow(a) == ["fork"]
    assert notes(memory(a, a.home / "app")) == notes(memory(b, fork)) == ["app", "fork"]
    assert notes(memory(a, a.home / "shop")) == ["shop"]
    assert warnings(a) == warnings(b) == ""


def test_two_repositories_at_one_mount_point_are_two_projects(a, b, tmp_path):
    mount = checkout(a, tmp_path / "workspace", SHOP)
    work(a, mount, "shop")
    shutil.rmtree(mount)
    checkout(b, mount, BLOG)
    assert sessions_of(b, mount) == []
    work(b, mount, "blog")

    assert (follow(b), b.restore_all()[0].id, warnings(b)) == ([], "blog", "")
    assert sessions_of(b, mount) == held(b, mount) == notes(memory(b, mount)) == ["blog"]
    with pytest.raises(UsageError, match="is another project"):
        b.restore("shop")
    assert "not brought here" in " ".join(b.restore("shop", cwd=mount).warnings)
    assert notes(memory(b, mount)) == ["blog"]


def test_one_host_that_mounts_each_in_turn_gives_neither_the_other_s_notes(a, b, tmp_path):
    mount = checkout(a, tmp_path / "workspace", SHOP)
    work(a, mount, "shop")
    shutil.rmtree(mount)
    work(a, checkout(a, mount, BLOG), "blog")

    assert a.listed(mount) == ["blog"]
    assert "keeps one memory for several projects" in warnings(a)
    b.restore("shop", cwd=(shop := checkout(b, "shop", SHOP)))
    assert notes(memory(b, shop)) == ["shop"]


AZURE = "https://dev.azure.com/org/shop/_git/app"
CODECOMMIT = "https://git-codecommit.eu-west-1.amazonaws.com/v1/repos/app"
SPELLINGS = {
    "an SSH alias": ("git@work:org/app", APP),
    "insteadOf": ("gh:org/app", APP),
    "visualstudio.com": ("https://org.visualstudio.com/shop/_git/app", AZURE),
    "codecommit": ("codecommit::eu-west-1://app", CODECOMMIT),
    "a rule": (SHOP, BLOG),
}


@pytest.mark.parametrize("how", SPELLINGS)
def test_two_spellings_are_one_project_with_one_memory(a, b, how):
    append(a.home / ".ssh/config", b"Host work\n  HostName github.com\n")
    append(a.home / ".gitconfig", f'[url "{GH}"]\ninsteadOf = gh:\n'.encode())
    ours, theirs = checkout(a, "one", SPELLINGS[how][0]), checkout(b, "two", SPELLINGS[how][1])
    if how == "a rule":
        a.overrides["remap"] = ((str(theirs), str(ours)),)
        b.overrides["remap"] = ((str(ours), str(theirs)),)
    work(a, ours, "first")
    work(b, theirs, "second")
    assert a.listed(ours) == b.listed(theirs) == ["first", "second"]
    assert (follow(a), follow(b)) == (["second"], ["first"])

    remember(memory(a, ours), "later-a")
    remember(memory(b, theirs), "later-b")
    for step in (a.sync, b.sync, lambda: follow(a), lambda: follow(b)):
        step()
    everything = ["first", "later-a", "later-b", "second"]
    assert notes(memory(a, ours)) == notes(memory(b, theirs)) == everything


def test_in_doubt_nothing_is_pulled_or_pruned_until_the_rule_that_status_names_is_added(a, b):
    work(a, ours := checkout(a, "app", APP), "theirs")
    work(b, fork := checkout(b, "fork", f"{GH}me/renamed", APP), "own")

    assert (follow(b), sessions_of(b, fork), notes(memory(b, fork))) == ([], ["own"], ["own"])
    assert f" {ours}={fork} " in warnings(b)
    b.overrides["remap"] = ((str(ours), str(fork)),)
    assert (follow(b), b.listed(fork)) == (["theirs"], ["own", "theirs"])
    assert (notes(memory(b, fork)), warnings(b)) == (["own", "theirs"], "")


@pytest.mark.parametrize("has_remote", [True, False])
@pytest.mark.parametrize("by", ["restore", "following"])
def test_sessions_and_memory_follow_a_renamed_checkout(a, b, by, has_remote):
    old, other = checkout(a, "src/app", APP), checkout(b, "src/app", APP)
    for host, top in () if has_remote else ((a, old), (b, other)):
        host.git("remote", "remove", "origin", cwd=top)
    work(a, old, "one")
    b.restore("one")
    remember(memory(a, old), "unsent")
    new = old.rename(old.with_name("app-v2"))
    assert local_copy(a.open(), "one").cwd == str(new)
    assert a.listed(new) == ["one"]
    b.write(other, said(other, "more"), "one")
    b.sync()

    a.restore("one") if by == "restore" else follow(a)
    assert (held(a, old), values(a.transcript("one"), "cwd")) == ([], [str(new)] * 2)
    assert notes(memory(a, new)) == ["one", "unsent"]


def test_the_daemon_moves_a_quiet_session_after_its_checkout(a):
    work(a, old := checkout(a, "src/app", APP), "one")
    follow(a)
    new = old.rename(old.with_name("app-v2"))
    assert (follow(a), held(a, new), notes(memory(a, new))) == (["one"], ["one"], ["one"])


@pytest.mark.parametrize("is_synced_first", [True, False])
@pytest.mark.parametrize("place", ["app/.claude/worktrees/wt", "beside"])
def test_a_removed_worktree_s_session_is_the_main_checkout_s(a, b, place, is_synced_first):
    top, clone = checkout(a, "app", APP), checkout(b, "clone", APP)
    a.write(tree := worktree(a, top, a.home / place), session_id="one")
    if is_synced_first:
        a.sync()
    shutil.rmtree(tree)
    a.sync()

    assert a.listed(top) == b.listed(clone) == ["one"]
    assert local_copy(a.open(), "one").cwd == a.restore("one").cwd == str(top)
    assert b.restore("one", current=clone).cwd == str(clone)


def test_a_project_that_the_release_joined_to_another_gets_its_own_memory(a, b, c, release):
    shop, blog = checkout(a, "shop", SHOP, KIT), checkout(b, "blog", BLOG, KIT)
    work(a, shop, "shop")
    b.install(release).sessync("restore", "--latest", cwd=blog)
    b.write(blog, session_id="blog")
    remember(memory(b, blog), "blog")
    b.sessync("sync")

    b.install()
    remember(memory(b, blog), "only-blog")
    b.sync()
    remember(memory(a, shop), "only-shop")
    for step in (a.sync, lambda: follow(a), lambda: follow(b)):
        step()
    assert notes(memory(a, shop)) == ["blog", "only-shop", "shop"]
    assert notes(memory(b, blog)) == ["blog", "only-blog", "shop"]
    c.restore("blog", cwd=(third := checkout(c, "blog", BLOG)))
    assert notes(memory(c, third)) == ["blog", "only-blog", "shop"]
    found = json.dumps(json.loads(b.sessync("doctor", "--json", check=False).stdout))
    assert "had one memory with another project, github.com/me/shop" in found
    assert "brought 1 session into another project" in found
