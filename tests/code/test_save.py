import random
import shutil

import pytest

from sessync.code import Checkout, CodeError, NoCheckoutError, Rules, save
from sessync.errors import StoreUnavailableError
from tests.support.repos import carry, tree
from tests.support.wait import wait_until

PRIVATE_KEY = "-----BEGIN " + "RSA PRIVATE KEY-----\n" + "A" * 64 + "\n"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex("\n", 32)


def left_out(snapshot):
    return {why: list(names.first) for why, names in snapshot.left_out.items()}


def test_saving_changes_no_byte_or_time_and_needs_no_lock(a):
    a.commit({"unpushed": "1\n"})
    a.write({"README": "staged\n", "copy.py": a.read("src/app.py"), "new/file": "new\n"})
    a.git("add", "README")
    a.git("write-tree")  # Git would renew the mtime of this tree, and of the copy's blob.
    (a.top / "src/lib.py").touch()
    (a.top / ".git/index.lock").touch()
    folders = [a.top / ".git", *(a.top / ".git").rglob("*/")]
    before = tree(a.top, skip=()), [folder.stat().st_mtime_ns for folder in folders]
    assert a.checkout.has_changed()
    assert a.save()
    assert (tree(a.top, skip=()), [folder.stat().st_mtime_ns for folder in folders]) == before


def test_the_summary_says_what_travels_and_what_stays(a, b):
    a.commit({"unpushed": "1\n"})
    a.write({"README": "x\n", "uv.lock": "1\n", ".env": "A=1\n", "build/out": "", "x.log": ""})
    snapshot = a.save()
    assert snapshot.summary() == [
        "Code from a, just now, on branch main",
        "1 unpushed commit",
        "1 changed file: README",
        "1 new file: uv.lock",
        "Left out (may hold a secret): .env",
        "Left out (ignored by git): build/, x.log",
    ]
    applied = b.apply(snapshot)
    assert applied.written == ("README", "unpushed", "uv.lock")
    assert not any(map(b.has, [".env", "build", "x.log"]))


def test_a_long_list_is_cut_in_the_description_and_whole_in_the_pack(a, b):
    a.write({f"folder/number-{number}.log": "" for number in range(500)})
    snapshot = a.save()
    assert len(snapshot.encode()) < 1500
    assert snapshot.left_out_lines()[0].endswith(" more")
    assert len(b.checkout.left_out(snapshot, b.shelf.load)) == 500


@pytest.mark.parametrize(
    ("path", "patterns", "is_secret"),
    [
        ("sub/.ENV.local", (), True),
        ("home/.ssh/config", (), True),
        ("aws_credentials.json", (), True),
        ("credentials.py", (), False),
        ("credentials/login.py", (), False),
        (".env.example", ("!.env.example",), False),
        ("conf/prod.ini", ("conf/*.ini",), True),
        ("other/conf/prod.ini", ("conf/*.ini",), False),
        ("deep/private/notes", ("private/",), True),
        ("private/notes", ("./private",), True),
    ],
)
def test_secrets_are_told_by_name(tmp_path, path, patterns, is_secret):
    assert Rules(secrets=patterns).is_secret(tmp_path, path.encode()) == is_secret


def test_a_secret_stays_behind_unless_it_is_staged_or_let_through(a, b):
    a.rules = Rules(secrets=("!test.pem",))
    files = {"deploy": PRIVATE_KEY, "test.pem": PRIVATE_KEY, ".env": "1", ".env.staged": "2"}
    a.write(files)
    a.git("add", ".env.staged")
    a.git("add", "--intent-to-add", ".env")
    snapshot = a.save()
    assert left_out(snapshot) == {"secret": [".env", "deploy"]}
    b.apply(snapshot)
    assert [name for name in files if b.has(name)] == ["test.pem", ".env.staged"]


def test_files_past_a_limit_are_named_and_the_rest_travels(a, b):
    a.rules = Rules(max_file_bytes=20_000, max_snapshot_bytes=30_000)
    a.write({"huge": noise(21_000), "staged": noise(21_000, 1), "README": noise(18_000)})
    a.write({"second": noise(15_000), "small": "s\n"})
    a.git("add", "staged")
    snapshot = a.save()
    assert left_out(snapshot) == {"file-limit": ["huge", "staged"], "snapshot-limit": ["second"]}
    assert b.apply(snapshot).written == ("README", "small")


def test_commits_past_the_limit_get_one_line(a):
    a.rules = Rules(max_snapshot_bytes=10_000)
    a.commit({"data": noise(100_000)})
    with pytest.raises(CodeError, match=r"1 unpushed commit won't fit .* Push, or raise"):
        a.save()


def test_a_one_line_change_is_small_on_both_hosts_after_much_was_sent(a, b):
    a.commit({"committed": noise(300_000, 1)})
    a.write({"untracked": noise(300_000, 2), "idle": noise(300_000, 3)})
    assert a.shelf.sent(a.save()) > 400_000
    a.write({"untracked": a.read("untracked") + "more\n"})
    assert a.shelf.sent(a.save()) < 2000
    a.git("push", "--quiet")
    a.write({"committed": a.read("committed") + "more\n"})
    second = a.save()
    assert a.shelf.sent(second) < 2000
    b.apply(second)
    b.write({"untracked": b.read("untracked") + "from b\n"})
    third = b.save()
    assert b.shelf.sent(third) < 2000
    assert third.builds_on == second.chain
    a.apply(third)
    assert a.view() == b.view()
    assert a.read("untracked").endswith("more\nfrom b\n")


def test_a_chain_ends_when_it_is_long_or_asked_to_or_its_cache_is_lost(a, monkeypatch):
    monkeypatch.setattr(save, "MAX_CHAIN", 2)
    taken = []
    for number in range(4):
        a.write({"count": str(number)})
        if number == 3:
            shutil.rmtree(a.state / "cache")
        taken.append(a.save())
    taken.append(a.save(full=True))
    assert [len(snapshot.chain) for snapshot in taken] == [1, 2, 1, 1, 1]
    assert taken[-1].follows(taken[0])
    assert not taken[0].follows(taken[-1])


def test_a_chain_ends_at_twice_the_size_limit(a):
    a.rules, lengths = Rules(max_snapshot_bytes=20_000), []
    for number in range(3):
        a.write({"data": random.Random(number).randbytes(19_000)})
        lengths.append(len(a.save().chain))
    assert lengths == [1, 2, 1]


def test_a_torn_cache_costs_only_a_full_snapshot(a, b):
    a.write({"new": "one\n"})
    a.save()
    for path in (a.state / "cache").rglob("*"):
        if path.is_file():
            path.chmod(0o600)
            path.write_bytes(b"")
    a.write({"other": "two\n"})
    carry(a, b)


def test_a_snapshot_that_was_not_stored_is_not_built_on(a):
    def fail(snapshot, pack):
        raise StoreUnavailableError

    a.write({"new": "1"})
    with pytest.raises(StoreUnavailableError):
        a.checkout.save(fail, host="a")
    assert a.checkout.last() is None
    assert a.checkout.has_changed()
    assert a.save().builds_on == ()


def test_only_a_real_change_is_noticed(a):
    def settle():
        """A file that was written within a tick of the disk's clock is looked at again."""
        wait_until(lambda: a.save() is None and not a.checkout.has_changed())

    a.write({"README": "one\n"})
    first = a.save()
    settle()
    a.write({"x.log": "ignored"})
    (a.top / "src/app.py").touch()
    assert not a.checkout.has_changed()
    assert a.save() is None
    assert a.checkout.last() == first
    for change in (
        lambda: a.write({"README": "two\n"}),
        lambda: a.write({"docs/new": ""}),
        lambda: a.git("add", "README"),
        lambda: a.git("switch", "--quiet", "--create", "other"),
    ):
        change()
        assert a.checkout.has_changed()
        assert a.save()
        settle()


def test_a_checkout_that_hides_untracked_files_sends_none_and_removes_none(a, b):
    a.write({"new": "from a\n"})
    b.git("config", "status.showUntrackedFiles", "no")
    b.write({"diary": "private\n"})
    b.apply(a.save())
    b.write({"README": "from b\n"})
    snapshot = b.save()
    assert "status.showUntrackedFiles" in snapshot.left_out_lines()[0]
    a.apply(snapshot)
    assert (a.read("README"), a.read("new"), a.has("diary")) == ("from b\n", "from a\n", False)


def test_our_own_folders_inside_the_checkout_are_not_saved(a):
    a.state = a.top / "state"
    assert a.save().new.count == 0
    assert a.save() is None


def test_gits_variables_do_not_lead_to_another_repository(a, b, monkeypatch):
    a.write({"new": ""})
    monkeypatch.setenv("GIT_DIR", str(b.top / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(b.top / "nowhere"))
    snapshot = a.save()
    assert (snapshot.new.first, snapshot.changed.count) == (("new",), 0)


def test_no_repository_and_no_git_get_one_line_each(a, tmp_path, monkeypatch):
    folders = {"cache": tmp_path / "cache", "records": tmp_path / "records"}
    assert Checkout(a.top / "src", **folders).top == a.top
    for place in (tmp_path, tmp_path / "missing", a.top.with_name("origin.git")):
        with pytest.raises(NoCheckoutError, match="isn't in a git checkout"):
            Checkout(place, **folders)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NoCheckoutError, match="git isn't on PATH"):
        Checkout(a.top, **folders)
