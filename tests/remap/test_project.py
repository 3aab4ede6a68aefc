"""Pairs of checkouts, and whether each is one project."""

import itertools
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from unittest import mock

import pytest
from msgspec.structs import replace

from sessync.remap import ssh_config
from sessync.remap.origin import describe
from sessync.remap.project import Verdict, belongs, clues, compare, doubt, is_joined_by
from sessync.web.projects import projects_of
from tests.support.world import World

SAME, IN_DOUBT, DIFFERENT = Verdict
GH = "git@github.com:"
APP, KIT = f"{GH}org/app.git", f"{GH}starter/kit.git"
AZURE = "https://org@dev.azure.com/org/shop/_git/app"
CODECOMMIT = "https://git-codecommit.eu-west-1.amazonaws.com/v1/repos/app"
ALIAS = {".ssh/config": "Host work\n  HostName github.com\n"}


@dataclass
class Side:
    origin: str = ""
    upstream: str = ""
    at: str = ""
    """Below the home, or with a slash first, a path that hosts share. By default, its own."""
    files: dict = field(default_factory=dict)
    is_git: bool = True
    is_release: bool = False


def instead_of(base, short):
    return f'[url "{base}"]\n\tinsteadOf = {short}\n'


PAIRS = {
    "one origin": (SAME, Side(APP), Side("https://github.com/Org/App")),
    "one origin, other upstreams": (SAME, Side(APP, KIT), Side(APP, f"{GH}other/base")),
    "a fork": (SAME, Side(f"{GH}me/app", APP), Side(APP)),
    "two forks": (SAME, Side(f"{GH}me/app", APP), Side(f"{GH}you/app", APP)),
    "a renamed fork": (IN_DOUBT, Side(f"{GH}me/my-app", APP), Side(APP)),
    "one template": (DIFFERENT, Side(f"{GH}me/shop", KIT), Side(f"{GH}me/blog", KIT)),
    "one template and path": (
        DIFFERENT,
        Side(f"{GH}me/shop", KIT, "/workspace"),
        Side(f"{GH}me/blog", KIT, "/workspace"),
    ),
    "one template, no origins": (IN_DOUBT, Side("", KIT, "shop"), Side("", KIT, "blog")),
    "no origin, and its upstream's name": (SAME, Side("", APP, "x/app"), Side(APP)),
    "an origin added later": (SAME, Side("", KIT, "shop"), Side(f"{GH}me/shop", KIT, "shop")),
    "namesakes": (DIFFERENT, Side(APP), Side(f"{GH}other/app")),
    "namesakes on two servers": (DIFFERENT, Side(APP), Side("git@gitlab.com:org/app")),
    "namesakes at one path": (IN_DOUBT, Side(APP, at="app"), Side(f"{GH}other/app", at="app")),
    "one mount point": (DIFFERENT, Side(APP, at="/workspace"), Side(KIT, at="/workspace")),
    "one path below home": (DIFFERENT, Side(APP, at="src/x"), Side(KIT, at="src/x")),
    "one path, one remote": (SAME, Side(APP, at="src/x"), Side(at="src/x")),
    "one path, no git": (SAME, Side(at="/w", is_git=False), Side(at="/w", is_git=False)),
    "two paths, no remotes": (DIFFERENT, Side(), Side()),
    "two paths, one remote": (DIFFERENT, Side(APP), Side()),
    "an SSH alias": (SAME, Side("git@work:org/app", files=ALIAS), Side(APP)),
    "an alias in a URL": (SAME, Side("ssh://git@Work:22/org/app", files=ALIAS), Side(APP)),
    "an alias for a fork's upstream": (
        SAME,
        Side(f"{GH}me/app", "work:org/app", files=ALIAS),
        Side(APP),
    ),
    "an alias that one host knows": (SAME, Side("work:org/app", files=ALIAS), Side("work:org/app")),
    "an alias that HTTPS ignores": (IN_DOUBT, Side("https://work/org/app", files=ALIAS), Side(APP)),
    "an unknown alias": (IN_DOUBT, Side("git@github.com-work:org/app"), Side(APP)),
    "an unknown alias at one path": (IN_DOUBT, Side("work:org/app", at="app"), Side(APP, at="app")),
    "the release's alias at one path": (
        SAME,
        Side("work:org/app", at="app", is_release=True),
        Side(APP, at="app"),
    ),
    "one alias for two servers": (
        IN_DOUBT,
        Side("work:org/app", files=ALIAS),
        Side("work:org/app", files={".ssh/config": "Host work\nHostName git.example"}),
    ),
    "insteadOf": (
        SAME,
        Side("gh:app", files={".gitconfig": instead_of(f"{GH}org/", "gh:")}),
        Side(APP),
    ),
    "the longest insteadOf, then an alias": (
        SAME,
        Side(
            "gh:o/app",
            files={".config/git/config": instead_of(GH, "gh:") + instead_of("work:org/", "gh:o/")}
            | ALIAS,
        ),
        Side(APP),
    ),
    "insteadOf under includeIf": (
        SAME,
        Side(
            "gh:org/app",
            at="job/app",
            files={
                ".gitconfig": '[includeIf "gitdir:~/job/"]\npath = more\n',
                "more": instead_of("https://me:secret@github.com/", "gh:"),
            },
        ),
        Side(APP),
    ),
    "a mirror by insteadOf": (
        SAME,
        Side(APP, files={".gitconfig": instead_of("https://mirror.example/", GH)}),
        Side(APP),
    ),
    "visualstudio.com": (
        SAME,
        Side("https://org.visualstudio.com/DefaultCollection/shop/_git/app"),
        Side(AZURE),
    ),
    "visualstudio.com by SSH, on the release": (
        SAME,
        Side("org@vs-ssh.visualstudio.com:v3/org/shop/app", is_release=True),
        Side(AZURE),
    ),
    "Azure's short form": (
        SAME,
        Side("https://org.visualstudio.com/_git/app"),
        Side("git@ssh.dev.azure.com:v3/org/app/app"),
    ),
    "two Azure organisations": (
        DIFFERENT,
        Side("https://x.visualstudio.com/shop/_git/app"),
        Side(AZURE),
    ),
    "codecommit::": (SAME, Side("codecommit::eu-west-1://dev@app"), Side(CODECOMMIT)),
    "codecommit, by a profile's region": (
        SAME,
        Side("codecommit://dev@app", files={".aws/config": "[profile dev]\nregion = eu-west-1"}),
        Side(CODECOMMIT),
    ),
    "codecommit in two regions": (DIFFERENT, Side("codecommit::us-east-1://app"), Side(CODECOMMIT)),
}


def make(root, name, side):
    """Describe a checkout on a host of its own."""
    settings = World(root).settings(name)
    top = root / side.at[1:] if side.at.startswith("/") else settings.home / (side.at or name)
    shutil.rmtree(top, ignore_errors=True)
    top.mkdir(parents=True)
    remotes = {"origin": side.origin, "upstream": side.upstream}
    config = "".join(f'[remote "{key}"]\nurl = {url}\n' for key, url in remotes.items() if url)
    git = {"HEAD": "ref: refs/heads/main", "config": config, "objects/x": "", "refs/x": ""}
    files = {top / ".git" / path: text for path, text in git.items() if side.is_git}
    for path, text in (files | {settings.home / p: t for p, t in side.files.items()}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    origin = describe(settings, str(top))
    return replace(origin, resolved=(), lacks_origin=False) if side.is_release else origin


@pytest.mark.parametrize(("expected", "first", "second"), PAIRS.values(), ids=PAIRS)
def test_a_pair_of_checkouts(tmp_path, expected, first, second):
    one, other = make(tmp_path, "a", first), make(tmp_path, "b", second)
    assert (compare(one, other), compare(other, one), belongs(one, other)) == (expected,) * 3
    assert is_joined_by([(one.cwd, other.cwd)], one, other)
    assert "secret" not in repr(one)
    assert expected is not SAME or set(clues(one)) & set(clues(other))
    assert len(set(projects_of([[one], [other]]))) == (1 if expected is SAME else 2)


@pytest.mark.parametrize(
    ("url", "expected"), [("", SAME), (f"{GH}new-org/app", SAME), (f"{GH}me/shop", IN_DOUBT)]
)
def test_a_clone_that_moved_and_got_another_origin(tmp_path, url, expected):
    before = replace(make(tmp_path, "a", Side(APP if url else "")), stamp="one")
    assert compare(before, replace(make(tmp_path, "b", Side(url)), stamp="one")) is expected


def test_another_subdirectory_is_the_same_project_but_has_its_own_sessions(tmp_path):
    top = make(tmp_path, "a", Side(APP))
    inner = replace(top, cwd=f"{top.cwd}/lib", subdir=("lib",))
    assert (compare(inner, top), belongs(inner, top)) == (SAME, DIFFERENT)


def test_a_doubt_names_both_sides_and_the_rule(tmp_path):
    one, other = make(tmp_path, "a", Side("work:org/app")), make(tmp_path, "b", Side(APP))
    text = doubt(one, other)
    assert all(word in text for word in ("work/org/app", "github.com/org/app"))
    assert f" {one.cwd}={other.cwd} " in text


SSH_CONFIGS = {
    "Host other\nHostName no\nHost a work b\nHostName real\nHostName no": "real",
    '\ufeffHOST=w?rk # mine\r\n\thostname = "real"\r\n': "real",
    "Host * !work\nHostName no": "work",
    "Host w*\nHostName %h.example": "work.example",
    "Include conf.d/*\nHost work\nHostName no": "included",
    "Host other\nInclude ~/.ssh/conf.d/*": "work",
    "Include config config": "work",
    "Match originalhost x,work\nHostName real": "real",
    'Match host work exec "touch ~/ran"\nHostName no\nMatch all\nHostName real': "real",
    'Host "open\nHost work\nUser git': "work",
}


@pytest.mark.parametrize(("config", "expected"), SSH_CONFIGS.items(), ids=itertools.count())
def test_ssh_s_config_is_read_and_nothing_is_run(tmp_path, config, expected):
    (tmp_path / ".ssh/conf.d").mkdir(parents=True)
    (tmp_path / ".ssh/conf.d/more").write_text("Host work\nHostName included")
    (tmp_path / ".ssh/config").write_text(config)
    with mock.patch.object(subprocess, "Popen", side_effect=AssertionError):
        assert ssh_config.host_name("work", tmp_path)[0] == expected


def test_git_is_asked_once_and_only_where_a_config_may_rewrite(tmp_path):
    with mock.patch.object(subprocess, "run", wraps=subprocess.run) as run:
        origin, settings = make(tmp_path, "a", Side("gh:org/app")), World(tmp_path).settings("a")
        assert (origin.resolved, run.call_count) == (("gh/org/app",), 0)
        (settings.home / ".gitconfig").write_text("[include]\npath = more")
        for number, host in enumerate(("github.com", "git.example"), 1):
            (settings.home / "more").write_text(instead_of(f"https://{host}/", "gh:"))
            for _ in range(3):
                assert describe(settings, origin.cwd).resolved == (f"{host}/org/app",)
            assert run.call_count == number


def test_without_git_the_raw_spelling_stays(tmp_path):
    with mock.patch.dict(os.environ, PATH=str(tmp_path)):
        origin = make(
            tmp_path, "a", Side("gh:org/app", files={".gitconfig": instead_of(GH, "gh:")})
        )
    assert origin.resolved == origin.remotes == ("gh/org/app",)


def test_on_the_page_a_directory_without_remotes_does_not_join_two_repositories(tmp_path):
    sides = Side(APP, KIT, "/w"), Side(at="/w"), Side(f"{GH}me/blog", KIT, "/w"), Side(KIT)
    found = projects_of([[make(tmp_path, f"h{n}", side)] for n, side in enumerate(sides)])
    names = [project.name.removeprefix("github.com/") for project in found]
    assert names == ["org/app", "org/app", "me/blog", "starter/kit"]
    assert [project.is_named(found[3].name) for project in found] == [False, False, False, True]
