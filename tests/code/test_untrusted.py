"""A snapshot from the store may be damaged, or made by someone else."""

import hashlib
import struct
import zlib

import pytest
from msgspec.structs import replace

from sessync.code import CodeError, InTheWayError, Snapshot, incoming
from sessync.code.snapshot import Mark, Names
from sessync.errors import DamagedError
from tests.support.repos import carry, tree

KINDS = {"commit": 1, "tree": 2, "blob": 3, "delta": 7}
HOOKS = ("post-checkout", "post-index-change", "reference-transaction", "pre-auto-gc", "monitor")


class Forgery:
    """Builds a snapshot by hand, with none of git's checks."""

    def __init__(self, receiver):
        self.receiver, self.entries = receiver, {}
        self.head = receiver.git("rev-parse", "HEAD")

    def add(self, kind, data, *, size=None, base=b""):
        size = len(data) if size is None else size
        header = bytearray([KINDS[kind] << 4 | size & 15])
        size >>= 4
        while size:
            header[-1] |= 128
            header.append(size & 127)
            size >>= 7
        oid = hashlib.sha1(b"%s %d\0%s" % (kind.encode(), len(data), data)).hexdigest()
        self.entries[oid] = bytes(header) + base + zlib.compress(data)
        return oid

    def tree(self, *entries):
        lines = (b"%s %s\0%s" % (m.encode(), n.encode(), bytes.fromhex(o)) for m, n, o in entries)
        return self.add("tree", b"".join(lines))

    def file_at(self, *names):
        oid, mode = self.add("blob", b"forged\n"), "100755"
        for name in reversed(names):
            oid, mode = self.tree((mode, name, oid)), "40000"
        return oid

    def snapshot(self, work, **fields):
        line = [self.head]
        names = self.tree(("100644", "left-out", self.add("blob", b"")))
        for root in (self.tree(), self.tree(), work, names):
            people = "author a <a> 0 +0000\ncommitter a <a> 0 +0000"
            line.append(
                self.add("commit", f"tree {root}\nparent {line[-1]}\n{people}\n\n".encode())
            )
        pack = b"PACK" + struct.pack(">II", 2, len(self.entries)) + b"".join(self.entries.values())
        self.receiver.shelf.packs["f" * 16] = pack + hashlib.sha1(pack).digest()
        sizes = dict.fromkeys(("pack_bytes", "chain_bytes", "unpacked_bytes"), 1)
        mark = Mark("f" * 16, 0, self.head, line[3])
        fields = {"branch": "main", "bases": (self.head,), "tip": line[4], **sizes, **fields}
        return Snapshot(version=1, id="f" * 16, host="x", time=0, mark=mark, **fields)


@pytest.fixture
def forgery(b):
    return Forgery(b)


def is_rejected(repos, snapshot, match, error=DamagedError):
    def everywhere():
        return tree(repos.root, skip=("b.state",))

    before = everywhere()
    with pytest.raises(error, match=match):
        repos.b.apply(snapshot)
    assert everywhere() == before


def test_a_forgery_that_breaks_no_rule_applies(b, forgery):
    b.apply(forgery.snapshot(forgery.file_at("fine", "file")))
    assert b.read("fine/file") == "forged\n"


WAYS_OUT = [
    ("..", "outside"),
    (".", "file"),
    ("../outside",),
    ("/outside",),
    (".git", "hooks", "post-checkout"),
    ("sub", ".git", "config"),
    (".GiT", "config"),
    (".git. ", "config"),
    ("GIT~1", "config"),
    (".git::$INDEX_ALLOCATION", "config"),
    (".g\u200cit", "config"),
    ("a\\.git\\config",),
]


@pytest.mark.parametrize("names", WAYS_OUT, ids=ascii)
def test_no_path_leads_outside_or_into_git(repos, forgery, names):
    is_rejected(repos, forgery.snapshot(forgery.file_at(*names)), "can't be used")


def test_a_bad_tree_that_the_repository_already_has_is_rejected_too(repos, b, forgery):
    blob = b.git("rev-parse", "HEAD:README")
    write = ("hash-object", "-w", "--literally", "-t", "tree", "--stdin")
    bad = b.git(*write, stdin=b"100644 .GIT\0" + bytes.fromhex(blob))
    is_rejected(repos, forgery.snapshot(bad), r"would write to \.GIT")


def test_a_name_is_not_both_a_symlink_and_a_folder(repos, forgery):
    link = ("120000", "x", forgery.add("blob", b".git"))
    root = forgery.tree(link, ("40000", "x", forgery.file_at("config")))
    is_rejected(repos, forgery.snapshot(root), "duplicate")


def test_nothing_is_written_through_a_symlink(repos, a, b):
    (repos.root / "outside").mkdir()
    (a.top / "door").symlink_to("../outside")
    carry(a, b)
    (a.top / "door").unlink()
    a.write({"door/file": "inside\n"})
    carry(a, b)
    (b.top / "x.log").symlink_to("../outside")
    a.write({"x.log/file": "inside\n"})
    a.git("add", "--force", "x.log")
    with pytest.raises(InTheWayError, match=r"x\.log is in the way"):
        b.apply(a.save())
    assert tree(repos.root / "outside") == {}


def test_a_git_folder_under_another_name_is_not_written_to(b, forgery):
    b.git("init", "--quiet", "--template=", "--separate-git-dir", "meta")
    with pytest.raises(InTheWayError, match="own meta/hooks/pre-commit"):
        b.apply(forgery.snapshot(forgery.file_at("meta", "hooks", "pre-commit")))


def test_no_branch_name_is_an_option_or_a_path(repos, forgery):
    snapshot = forgery.snapshot(forgery.file_at("file"))
    for name in (
        "--orphan",
        "../../config",
        "a..b",
        "HEAD",
        "@{-1}",
        "x.lock",
        "/x",
        "a\nb",
        "a\0",
    ):
        is_rejected(repos, replace(snapshot, branch=name), "no name for a branch|damaged")
    for fields in ({"bases": ("--upload-pack=x",)}, {"tip": "HEAD"}, {"builds_on": ("../x",)}):
        is_rejected(repos, replace(snapshot, **fields), "damaged")


def test_a_pack_must_be_whole_and_hold_what_is_described(repos, b, forgery):
    snapshot = forgery.snapshot(forgery.file_at("file"))
    is_rejected(repos, replace(snapshot, tip=snapshot.mark.work), "doesn't hold what")
    pack = b.shelf.packs[snapshot.id]
    for torn in (b"", pack[:40], pack[:-1] + bytes([pack[-1] ^ 1]), b"JUNK" + pack[4:]):
        b.shelf.packs[snapshot.id] = torn
        is_rejected(repos, snapshot, "can't be used")
    is_rejected(repos, forgery.snapshot(forgery.tree(("100644", "x", "1" * 40))), "missing")


def test_a_small_pack_may_not_expand_without_bound(repos, b, monkeypatch):
    forgery = Forgery(b)
    forgery.add("blob", b"x", size=1 << 40)
    is_rejected(repos, forgery.snapshot(forgery.tree()), "a file past the size limit")

    forgery = Forgery(b)
    base = bytes.fromhex(forgery.add("blob", b"x"))
    forgery.add("delta", b"\x01\x80\x80\x80\x80\x80\x20", base=base)
    is_rejected(repos, forgery.snapshot(forgery.tree()), "a file past the size limit")

    forgery = Forgery(b)
    blob = forgery.add("blob", bytes(5_000_000))
    copies = forgery.tree(*(("100644", f"{number:04}", blob) for number in range(1000)))
    is_rejected(repos, forgery.snapshot(copies), "files are past the size limit")

    monkeypatch.setattr(incoming, "_MAX_LISTING_BYTES", 1 << 20)
    forgery = Forgery(b)
    level = forgery.tree()
    for _ in range(6):  # A million paths: few enough to do no harm if the check fails.
        level = forgery.tree(*(("40000", str(number), level) for number in range(10)))
    is_rejected(repos, forgery.snapshot(level), "too many files")


def test_a_description_is_checked_and_its_text_is_safe_to_print(forgery):
    for data in (b"", b"[]", b'{"version":1}', b"\xff", b" " * (2 << 20)):
        with pytest.raises(DamagedError):
            Snapshot.decode(data)
    with pytest.raises(CodeError, match="Upgrade"):
        Snapshot.decode(b'{"version":2}')
    names = Names(1, ("\x1b[2Jname\n",))
    snapshot = forgery.snapshot(forgery.tree(), new=names, left_out={"later\x07": names})
    assert all(line.isprintable() for line in replace(snapshot, host="\x1b]0;x\x07").summary())


def test_no_hook_or_monitor_runs(repos, a, b):
    a.commit({"pushed": ""})
    a.git("push", "--quiet")
    a.git("switch", "--quiet", "--create", "feature")
    a.write({"new": ""})
    for clone in (a, b):
        clone.write(
            {f".git/hooks/{name}": f"#!/bin/sh\ntouch {repos.root}/ran\n" for name in HOOKS}
        )
        for hook in (clone.top / ".git/hooks").iterdir():
            hook.chmod(0o755)
        clone.git("config", "core.fsmonitor", ".git/hooks/monitor")
        clone.git("config", "hook.mine.command", ".git/hooks/monitor")
        clone.git("config", "hook.mine.event", "reference-transaction")
    snapshot = a.save()
    b.apply(snapshot)
    b.checkout.undo()
    b.checkout.apply_to_worktree(snapshot, b.shelf.load, repos.root / "beside")
    assert not (repos.root / "ran").exists()
    b.git("branch", "by-hand")
    assert (repos.root / "ran").exists()
