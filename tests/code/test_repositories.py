"""Repositories that are set up in an unusual way, or are in an unusual state."""

import os
import shutil

import pytest

from sessync.code import CodeError, InTheWayError
from tests.support.programs import require_program
from tests.support.repos import carry, tree


def work(clone):
    clone.commit({"src/unpushed.py": "1\n"})
    clone.write({"src/app.py": "staged\n", "src/new.py": "new\n"})
    clone.git("add", "src/app.py")
    clone.write({"src/app.py": "unstaged\n"})


def there_and_back(one, other):
    """Carry work each way. Saving touches nothing, and an undo puts all back."""
    work(one)
    untouched = tree(one.top, skip=(), times=False)
    snapshot = one.save()
    assert tree(one.top, skip=(), times=False) == untouched
    other.apply(snapshot)
    assert other.view() == one.view()
    other.write({"src/lib.py": "the way back\n"})
    before = one.everything()
    carry(other, one)
    one.checkout.undo()
    assert one.everything() == before


@pytest.mark.parametrize(
    "option", ["--depth=1", "--filter=blob:none", "--filter=tree:0"], ids=lambda text: text[2:]
)
def test_shallow_and_partial_clones(repos, a, option):
    behind = repos.clone("behind", option)
    a.commit({"src/lib.py": "second\n" * 50, "docs/guide.md": "second\n"})
    a.git("push", "--quiet")
    there_and_back(repos.clone("ahead", option), behind)


def test_a_base_below_a_shallow_clones_history_is_fetched(repos, a, b):
    a.commit({"README": "second\n"})
    a.git("push", "--quiet")
    b.write({"src/app.py": "from b\n"})
    carry(b, repos.clone("shallow", "--depth=1"))


def test_a_split_index(a, b):
    for clone in (a, b):
        clone.git("config", "core.splitIndex", "true")
        clone.git("update-index", "--split-index")
    there_and_back(a, b)


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_sparse_checkouts(repos, a, b, index):
    a.git("sparse-checkout", "set", "--cone", index, "src")
    there_and_back(a, b)
    assert b.has("docs/guide.md")
    b.commit({"docs/guide.md": "committed outside\n"})
    sparse = repos.clone("sparse")
    sparse.git("sparse-checkout", "set", "--cone", index, "src")
    carry(b, sparse)
    assert not sparse.has("docs")
    b.write({"docs/guide.md": "edited outside\n"})
    carry(b, sparse)
    assert sparse.read("docs/guide.md") == "edited outside\n"


def test_a_linked_worktree(repos, a, b):
    a.git("worktree", "add", "--quiet", "-b", "feature", repos.root / "linked")
    there_and_back(repos.at("linked"), b)


def test_a_detached_head(a, b):
    a.git("switch", "--quiet", "--detach")
    there_and_back(a, b)


def test_no_remote_sha256_and_an_odd_folder_name(repos, b):
    one, other = (repos.init(name, "--object-format=sha256") for name in ('o:n"e\n', "other"))
    there_and_back(one, other)
    with pytest.raises(CodeError, match="another hash function"):
        b.apply(one.checkout.last())


def test_a_branch_with_no_commit(repos, b):
    one, other = repos.init("one"), repos.init("other")
    one.write({"staged": "1\n", "new": "2\n"})
    one.git("add", "staged")
    before = other.everything()
    carry(one, other)
    other.checkout.undo()
    assert other.everything() == before
    with pytest.raises(InTheWayError, match="no history in common"):
        b.apply(one.checkout.last())
    b.checkout.apply_to_worktree(one.checkout.last(), b.shelf.load, repos.root / "beside")
    assert repos.at("beside").git("status", "--short") == one.git("status", "--short")


def test_intent_to_add(a, b):
    a.write({"planned": "1\n", "run": "3\n"})
    (a.top / "run").chmod(0o755)
    (a.top / "gone").symlink_to("run")
    a.git("rm", "--quiet", "--cached", "README")
    a.git("add", "--intent-to-add", "planned", "gone", "run", "README")
    (a.top / "gone").unlink()
    (a.top / "run").chmod(0o644)
    carry(a, b)
    assert b.git("ls-files", "--stage") == a.git("ls-files", "--stage")
    b.git("add", "planned")
    b.git("reset", "--quiet", "--", "run")
    carry(b, a)


@pytest.mark.parametrize("verb", ["merge", "rebase", "cherry-pick"])
def test_a_merge_or_the_like_under_way(repos, a, b, verb):
    b.git("switch", "--quiet", "--create", "side")
    b.commit({"README": "side\n"})
    b.git("switch", "--quiet", "main")
    b.commit({"README": "main\n"})
    b.git(verb, "side", check=False)
    with pytest.raises(CodeError, match=f"A {verb} is under way, so code isn't saved"):
        b.save()
    with pytest.raises(InTheWayError, match=f"A {verb} is under way"):
        b.apply(a.save())


def test_conflicts_from_a_stash(a):
    a.write({"README": "stashed\n"})
    a.git("stash", "--quiet")
    a.commit({"README": "committed\n"})
    a.git("stash", "pop", check=False)
    with pytest.raises(CodeError, match="conflicts is under way"):
        a.save()


def test_nested_repositories_and_odd_files_are_named(repos, a, b):
    repos.init("a/empty")
    repos.init("a/full").commit({"file": ""})
    a.write({"git~1": "", "README": "from a\n"})
    (a.top / "src/lib.py").unlink()
    os.mkfifo(a.top / "src/lib.py")
    snapshot = a.save()
    assert {why: names.first for why, names in snapshot.left_out.items()} == {
        "repository": ("empty/", "full/"),
        "unreadable": ("src/lib.py",),
        "name": ("git~1",),
    }
    assert b.apply(snapshot).written == ("README",)


def test_nothing_is_written_into_a_nested_repository(repos, a, b):
    repos.init("b/nested")
    a.write({"nested/file": "from a\n"})
    with pytest.raises(InTheWayError, match="nested is a repository of its own"):
        b.apply(a.save())


def test_submodules(repos, a, b):
    a.git("submodule", "--quiet", "add", (repos.root / "origin.git").as_uri(), "sub")
    applied = carry(a, b)
    assert applied.notes == ("Run `git submodule update --init` to check out sub.",)
    b.git("submodule", "--quiet", "update", "--init")
    b.write({"sub/README": "inside\n"})
    inner = tree(b.top / ".git", skip=())
    assert b.save().left_out_lines() == ["Left out (changes inside a submodule): sub/"]
    assert tree(b.top / ".git", skip=()) == inner
    a.git("rm", "--quiet", "--force", "sub")
    b.apply(a.save())
    assert b.read("sub/README") == "inside\n"
    assert b.git("diff", "--cached") == a.git("diff", "--cached")


def test_line_endings_follow_each_hosts_settings_and_undo_has_the_bytes(a, b):
    a.git("config", "core.autocrlf", "input")
    a.write({"README": "one\r\ntwo\r\n"})
    carry(a, b)
    assert b.read("README") == "one\ntwo\n"
    b.write({"README": "three\n", ".gitattributes": "*.bat eol=crlf\n", "run.bat": "go\r\n"})
    carry(b, a)
    assert a.read("run.bat") == "go\r\n"
    a.checkout.undo()
    assert a.read("README") == "one\r\ntwo\r\n"


def test_filters_run_on_both_sides_and_one_that_fails_changes_nothing(a, b):
    for clone in (a, b):
        clone.git("config", "filter.strip.clean", "sed /output/d")
        clone.git("config", "filter.strip.required", "true")
    a.write({".gitattributes": "*.nb filter=strip\n", "x.nb": "code\noutput\n"})
    b.git("config", "filter.strip.smudge", "false")
    snapshot, before = a.save(), b.everything()
    with pytest.raises(CodeError, match=r"can't be written here .*filter"):
        b.apply(snapshot)
    assert b.everything() == before
    b.git("config", "filter.strip.smudge", "sed '$a output here'")
    b.apply(snapshot)
    assert b.read("x.nb") == "code\noutput here\n"


def test_lfs_content_is_named_as_left_out_and_pushed_content_arrives(repos, a, b):
    require_program("git-lfs")
    for clone in (a, b):
        clone.git("remote", "set-url", "origin", (repos.root / "origin.git").as_uri())
        clone.git("lfs", "install", "--local")
    a.commit({".gitattributes": "*.bin filter=lfs -text\n", "pushed.bin": "pushed content"})
    a.git("push", "--quiet")
    a.commit({"unpushed.bin": "unpushed content"})
    a.write({"pushed.bin": "edited content", "README": "from a\n"})
    untouched = tree(a.top, skip=())
    snapshot = a.save()
    assert tree(a.top, skip=()) == untouched
    assert snapshot.left_out_lines() == [
        "Left out (changes to files in Git LFS): pushed.bin",
        "Left out (Git LFS content of unpushed commits): unpushed.bin",
    ]
    b.apply(snapshot)
    assert b.read("pushed.bin") == "pushed content"
    assert b.read("unpushed.bin").startswith("version https://git-lfs")
    assert b.git("status", "--short") == " M README"


def test_a_checkout_that_is_gone_gets_one_line(a):
    checkout = a.checkout
    shutil.rmtree(a.top)
    with pytest.raises(CodeError, match="isn't in a git checkout"):
        checkout.has_changed()
