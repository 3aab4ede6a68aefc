"""Where a restored session goes, what its paths become there, and what a person is told."""

import json

import pytest

from sessync.remap.placement import AmbiguousPlaceError, Rule
from tests.cases.local_host import ID, REMOTE, line, said, tracked, tree, values


def placed(result):
    return result.rule, result.cwd


def mirror(host, cwd, data=None):
    host.write(cwd, data)
    host.sync()
    return cwd


def test_each_rule_beats_those_after_it(a, b):
    a.project("src/app", REMOTE)
    source = mirror(a, a.project("src/app/pkg"))

    def plan(**options):
        return placed(b.restore(dry_run=True, **options))

    assert plan() == (Rule.SAME_UNDER_HOME, f"{b.home}/src/app/pkg")
    clone = b.project("clone", "https://example.com/team/app")
    assert plan(current=clone) == (Rule.SAME_REMOTE, f"{clone}/pkg")
    b.restore(cwd=b.project("kept"))
    assert plan(current=clone) == (Rule.ALREADY_HERE, f"{b.home}/kept")
    b.overrides["remap"] = ((str(a.home), "/short"), (str(source.parent), "/long"))
    assert plan(current=clone) == (Rule.MAPPED, "/long/pkg")
    assert plan(rules=[(a.home, "/flag")]) == (Rule.MAPPED, "/flag/src/app/pkg")
    assert plan(rules=[(a.home, "/flag")], cwd="/given") == (Rule.GIVEN, "/given")


def test_a_rule_matches_whole_components_and_else_the_path_stays(a, b):
    mirror(a, "/src/app2")
    result = b.restore(rules=[("/src/app", b.project())])
    assert placed(result) == (Rule.SAME_PATH, "/src/app2")
    assert b.transcript(ID).read_bytes() == a.transcript(ID).read_bytes()
    assert "/src/app2 doesn't exist here" in result.warnings[0]


def test_a_container_s_home_at_the_root_holds_no_projects(a, b):
    a.overrides["home"] = a.home.parents[-1]
    mirror(a, "/workspace/app")
    assert placed(b.restore()) == (Rule.SAME_PATH, "/workspace/app")


@pytest.mark.parametrize("how", ["cwd", "rule", "home"])
def test_a_place_reached_through_a_symlink_is_named_for_its_real_path(a, b, how):
    mirror(a, a.project("link/app"))
    real = b.project("disk/app")
    (b.home / "link").symlink_to(real.parent)
    options = {"cwd": {"cwd": f"{b.home}/link/app/"}, "rule": {"rules": [(a.home, b.home)]}}
    b.restore(**options.get(how, {}))

    assert list((b.claude_dir / "projects").iterdir()) == [b.folder(real)]
    assert not b.folder(real).is_symlink()
    assert values(b.transcript(ID), "cwd") == [str(real)]


@pytest.mark.parametrize("known_by", ["use", "checkouts", "a second remote"])
def test_a_checkout_is_found_without_standing_in_it(a, b, known_by):
    mirror(a, a.project("src/app", REMOTE))
    b.project("code/unrelated", "git@example.com:team/app2.git")
    clone = b.project("code/team/clone", REMOTE)
    if known_by == "use":
        b.write(clone, session_id="earlier")
    else:
        b.overrides["checkouts"] = (b.home / "code",)
    if known_by == "a second remote":
        b.git("remote", "rename", "origin", "upstream", cwd=clone)
        b.git("remote", "add", "origin", "git@example.com:me/app.git", cwd=clone)
    assert placed(b.restore()) == (Rule.SAME_REMOTE, str(clone))


def test_among_checkouts_the_same_place_wins_then_the_branch_then_the_current_one(a, b):
    source = a.project("src/app", REMOTE)
    a.git("switch", "--create", "feature", cwd=source)
    mirror(a, source)
    b.overrides["checkouts"] = (b.home,)
    one, two = b.project("one", REMOTE), b.project("two", REMOTE)

    with pytest.raises(AmbiguousPlaceError, match=r"2 checkouts.*--cwd"):
        b.restore()
    assert b.transcripts() == []
    assert b.restore(dry_run=True, current=two).cwd == str(two)
    b.git("worktree", "add", "-b", "feature", b.home / "tree", cwd=one)
    assert b.restore(dry_run=True, current=two).cwd == str(b.home / "tree")
    same_place = b.project("src/app", REMOTE)
    assert b.restore(dry_run=True, current=two).cwd == str(same_place)


def test_each_commit_is_remapped_from_its_own_origin(a, b, c):
    """B's project has the path of a folder in A's, so one rule for all lines would go wrong."""
    first = a.project()
    second, third = a.project("src/app/sub"), c.project("third")
    mirror(a, first, said(first) + said(second) + tracked(a.home / ".zshrc"))
    b.restore(cwd=second)
    mirror(b, second, said(second) + tracked(b.home / ".vimrc"))

    assert c.restore(cwd=third).warnings == []
    a.restore()
    for host, cwd in ((c, third), (a, first)):
        assert values(host.transcript(ID), "cwd") == [f"{cwd}", f"{cwd}/sub", f"{cwd}"]
        dotfiles = [f"{host.home}/.zshrc", f"{host.home}/.vimrc"]
        assert values(host.transcript(ID), "trackingPath") == dotfiles


def test_files_beside_a_subdirectory_follow_their_checkout(a, b):
    top, clone = a.project("src/app", REMOTE), b.project("clone", REMOTE)
    mirror(a, a.project("src/app/pkg"), said(top / "pkg") + tracked(top / "README.md"))
    b.restore(current=clone)
    assert values(b.transcript(ID), "trackingPath") == [f"{clone}/README.md"]


def test_memory_edits_and_a_parent_session_s_results_follow_the_project_s_folder(a, b):
    def entries(host, top):
        result = {"persistedOutputPath": host.folder(top / "pkg") / "parent/tool-results/a.txt"}
        return line(toolUseResult=result, cwd=top / "pkg") + tracked(
            host.folder(top) / "memory/M.md"
        )

    top, clone = a.project("src/app", REMOTE), b.project("clone", REMOTE)
    mirror(a, a.project("src/app/pkg"), entries(a, top))
    b.restore(cwd=b.project("clone/pkg"))
    assert b.transcript(ID).read_bytes() == entries(b, clone)


def test_files_of_an_earlier_project_are_not_rewound_in_the_present_one(a, b):
    first, second = a.project("first", "git@example.com:team/first"), a.project("second", REMOTE)
    mirror(a, a.project("first/pkg"), said(first / "pkg") + tracked(first / "README.md"))
    a.folder(first / "pkg").rename(a.folder(second))
    mirror(a, second, line(type="relocated", relocatedCwd=second) + said(second))

    assert b.restore(current=b.project("clone", REMOTE)).cwd == f"{b.home}/clone"
    assert values(b.transcript(ID), "trackingPath") == [f"{b.home}/first/README.md"]


def test_a_worktree_session_that_went_on_in_a_plain_clone_returns_to_its_worktree(a, b):
    top, clone = a.project("src/app", REMOTE), b.project("clone", REMOTE)
    worktree = top / ".claude/worktrees/wt"
    a.git("worktree", "add", worktree, cwd=top)
    entered = said(top) + line(type="relocated", relocatedCwd=worktree) + said(worktree)
    mirror(a, worktree, entered)
    b.restore(current=clone)
    mirror(b, clone)

    assert a.restore().cwd == str(worktree)
    assert values(a.transcript(ID), "cwd") == [str(top), str(worktree), str(worktree)]


def test_a_path_that_rewind_would_act_on_and_no_rule_maps_gets_a_warning(a, b):
    mirror(a, a.project(), said(a.project()) + said("/var/log") + tracked("/opt/tool/x.ini"))
    warnings = b.restore(cwd=b.project()).warnings
    assert any("Rewind would act on /opt/tool/x.ini" in text for text in warnings)
    assert not any("/var/log" in text for text in warnings)


def test_the_remedy_for_an_unmapped_rewind_path_works(a, b):
    mirror(a, a.project(), said(a.project()) + tracked("/opt/tool/x.ini"))
    assert "--map" in b.restore(cwd=b.project()).warnings[0]
    assert b.restore(rules=[("/opt/tool", "/srv/tool")]).warnings == []
    assert values(b.transcript(ID), "trackingPath") == ["/srv/tool/x.ini"]


def test_a_rule_applies_even_where_the_project_keeps_its_path(a):
    mirror(a, a.project(), said(a.project()) + tracked("/opt/tool/x.ini"))
    a.wipe()
    a.env["SESSYNC_HOST"] = "twin"
    a.restore(rules=[("/opt/tool", "/srv/tool")])
    assert values(a.transcript(ID), "trackingPath") == ["/srv/tool/x.ini"]


def test_another_branch_or_commit_gets_a_warning(a, b):
    source, clone = mirror(a, a.project("src/app", REMOTE)), b.project("clone", REMOTE)
    seen = a.git("rev-parse", "--short=8", "HEAD", cwd=source)
    assert b.restore(current=clone).warnings == []

    b.git("switch", "--create", "other", cwd=clone)
    (warning,) = b.restore().warnings
    assert f"last saw main at {seen}, and this checkout is on other at {seen}" in warning

    b.git("switch", "main", cwd=clone)
    b.git("commit", "--allow-empty", "--message=More", cwd=clone)
    (warning,) = b.restore().warnings
    assert f"is on main at {b.git('rev-parse', '--short=8', 'HEAD', cwd=clone)}" in warning


def test_a_remote_s_credentials_are_never_stored(a, b):
    mirror(a, a.project("src/app", "https://dev:hunter2@example.com/team/app.git"))
    origin = b.restore().origin
    assert origin.remotes == ("example.com/team/app",)
    assert "hunter2" not in repr(origin)
    assert not any(b"hunter2" in data for data in tree(a.store).values())


@pytest.mark.parametrize(
    ("setting", "mirrored"), [("exclude", ["app2"]), ("include", ["inner", "outer", "sub", "top"])]
)
def test_a_repository_s_pattern_covers_its_worktrees(a, setting, mirrored):
    top = a.project("src/app", REMOTE)
    worktrees = {"inner": top / ".claude/worktrees/inner", "outer": a.home / "trees/outer"}
    for path in worktrees.values():
        a.git("worktree", "add", path, cwd=top)
    others = {"top": top, "sub": a.project("src/app/sub"), "app2": a.project("src/app2")}
    for name, cwd in (worktrees | others).items():
        a.write(cwd, session_id=name)
    a.overrides[setting] = (str(top),)
    a.sync()
    assert a.listed() == mirrored


def test_restoring_all_leaves_out_what_this_host_excludes(a, b):
    for name in ("open", "private"):
        a.write(a.project(name), session_id=name)
    a.sync()
    b.overrides["exclude"] = (f"{b.home}/private",)
    assert [result.id for result in b.restore_all()] == ["open"]


def test_a_second_clone_finds_the_first_s_latest_session_with_no_config(a, b):
    source = a.project("src/app", REMOTE)
    clone = b.project("unrelated/place", "https://example.com/Team/App")
    for name, cwd, day in (("old", source, 1), ("new", source, 2), ("other", a.project("x"), 3)):
        a.write(cwd, said(cwd, timestamp=f"2026-01-0{day}T00:00:00Z"), name)
    a.sync()

    done = b.sessync("restore", "--latest", cwd=clone)
    assert done.stdout == "new\n"
    assert done.stderr.endswith("Resume it with: claude --resume new\n")
    assert b.transcripts() == [b.folder(clone) / "new.jsonl"]


def test_a_dry_run_names_the_rule_and_changes_nothing(a, b):
    mirror(a, a.project())
    before = tree(a.store)
    done = b.sessync("restore", ID[:8], "--dry-run", "--map", f"{a.home}/src/=~/code")
    assert f"at {b.home}/code/app, by this rule: a remap rule" in done.stderr
    assert (tree(b.claude_dir), tree(a.store)) == ({}, before)


def test_restoring_all_puts_each_session_in_its_own_project(a, b):
    for name in ("one", "two"):
        a.write(a.project(name), session_id=name)
    a.sync()

    assert b.sessync("restore", "--all").stdout == "one\ntwo\n"
    assert b.transcripts() == [b.folder(b.home / n) / f"{n}.jsonl" for n in ("one", "two")]
    again = json.loads(b.sessync("restore", "--all", "--json").stdout)
    assert [result["changed"] for result in again] == [False, False]
