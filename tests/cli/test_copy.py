"""``sessync copy``, from the installed command, between a directory and MinIO."""

import json
import re
import shlex
import signal
import subprocess
from unittest import mock

import pytest
from click.testing import CliRunner

from sessync.backends.encrypted import EncryptedBackend
from sessync.backends.keys import Key
from sessync.cli.commands import cli
from sessync.errors import SessyncError, WrongKeyError
from tests.support.agent import agent
from tests.support.scenes import files_under, say, start_session
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until
from tests.support.workload import Conversation

REMOTE = "https://example.com/team/app.git"


def without_ids(value):
    """Commit ids and scopes are keyed hashes."""
    return re.sub(r'"([0-9a-f]{12}|[0-9a-f]{32}|[ft][0-9a-f]{12})"', '""', json.dumps(value))


def test_a_rotation_that_is_killed_twice_beside_a_writer(machines, bucket, minio, model, tmp_path):
    old, new, key_file = Key.generate(), Key.generate(), tmp_path / "new.key"
    key_file.write_text(new.text + "\r\n")
    a, b = (machines(name, env={"SESSYNC_KEY": old.text}) for name in "ab")
    project = a.project(git_remote=REMOTE)
    busy, *_ = (start_session(a, f"hello {seed}", seed) for seed in range(40))
    memory = busy.path(a.claude_dir).with_name("memory")
    memory.mkdir()
    (memory / "MEMORY.md").write_text("The deploy word is marmalade.\n")
    a.sessync("sync")
    b.sessync("restore", busy.id, cwd=b.project(git_remote=REMOTE))
    with b.transcript(busy.id).open("ab") as file:
        file.write(Conversation(str(project), 99).exchange("a fork").replace(b"null", b'"x"', 1))
    b.sessync("sync")
    b.sessync("run", "--ref", "pr-7", *agent("say('for-pr-7')"), cwd=b.project("build"))
    copy = ("copy", bucket.url, "--to-key-file", key_file, "--to-endpoint")

    with a.daemon(), SlowLink(minio.port, rtt_ms=100) as link:
        for _ in range(2):
            link.reset()
            process = a.popen(a.scripts / "sessync", *copy, link.url, stderr=subprocess.DEVNULL)
            try:
                say(a, busy, "while it copies")
                wait_until(lambda: link.requests["PUT"] >= 20)
            finally:
                process.kill()
            assert process.wait() == -signal.SIGKILL
        say(a, busy, "before the whole run")
        a.sessync(*copy, minio.url)
        say(a, busy, "after it")
    report = json.loads(a.sessync("copy", bucket.url, "--to-endpoint", minio.url, "--json").stdout)
    assert (report["sessions"], report["notes"]) == (41, [])
    assert report["objects"] < 20

    there = {**bucket.env, "SESSYNC_KEY": new.text}
    fresh, reader = machines("fresh", env=there), machines("reader", env={"SESSYNC_KEY": old.text})
    fresh.sessync("check")
    for command in (["list", "--limit", "100"], ["history", busy.id], ["refs"]):
        ours, theirs = (json.loads(m.sessync(*command, "--json").stdout) for m in (fresh, reader))
        assert ours
        assert without_ids(ours) == without_ids(theirs)
    place = fresh.project("elsewhere", git_remote=REMOTE)
    fresh.sessync("restore", "--latest", cwd=place)
    fresh.sessync("run", "--", "claude", "-p", "a new session", cwd=place)
    assert "marmalade" in json.dumps(model.turns[-1])

    assert reader.sessync("list", env=bucket.env, check=False).returncode == 6
    with_old_key = EncryptedBackend(mock.Mock(get=bucket.read), old)
    for name in set(bucket.names()) - set(bucket.names("meta/")):
        with pytest.raises(WrongKeyError):
            with_old_key.get(name)

    stored = bucket.names(f"sessions/{busy.id}/")
    a.sessync("sync", env=there)
    assert bucket.names(f"sessions/{busy.id}/") == stored
    assert len(bucket.names("memory/")) == 1


@pytest.fixture
def run(scratch_home, monkeypatch):
    """Run a command in this process, on a host whose default store holds a session."""
    talk = Conversation(str(scratch_home), 0)
    say(mock.Mock(claude_dir=scratch_home / ".claude"), talk, "hello")
    monkeypatch.setattr("sessync.log.configure", lambda *_, **__: None)
    monkeypatch.chdir(scratch_home)

    def run(*args, status=0):
        result = CliRunner().invoke(cli, list(map(str, args)))
        if result.exception and not isinstance(result.exception, SessyncError | SystemExit):
            raise result.exception
        said = result.output + str(result.exception or "")
        assert getattr(result.exception, "exit_code", result.exit_code) == status, said
        return said

    run("sync")
    run.session = talk.id
    return run


def copy_lines(said):
    return [shlex.split(line)[1:] for line in said.splitlines() if line.startswith("sessync copy")]


def test_init_prints_the_line_that_brings_the_sessions_over(run, bucket, moto, scratch_home):
    keys = [scratch_home / f"key {number}" for number in range(2)]
    for path in keys:
        path.write_text(Key.generate().text)
    other = moto.new_bucket()
    for flags in (
        ["--store", bucket.url, "--endpoint", bucket.server.url],
        ["--store", other.url, "--endpoint", moto.url, "--key-file", keys[0]],
        ["--store", "~/it's here/", "--key-file", keys[1]],
    ):
        (line,) = copy_lines(run("init", *flags))
        assert run.session not in run("list", "--json")
        assert "Copied 1 session" in run(*line)
        assert run.session in run("list", "--json")
        assert copy_lines(run("init", *flags)) == []
    run("delete", run.session, "--yes")
    assert copy_lines(run("init", "--store", "empty")) == []


def test_a_destination_keeps_its_key_and_a_new_one_takes_the_sources(run, scratch_home):
    for name in ("one", "two"):
        (scratch_home / f"{name}.key").write_text(Key.generate().text)
    run("copy", "~/sealed", "--to-key-file", "~/one.key")
    assert "Nothing was new" in run("copy", "sealed/")
    assert "keeps that key" in run("copy", "sealed", "--to-key-file", "two.key", status=6)

    run("copy", "backup", "--store", "sealed")
    assert run("key", "show", "--store", "backup").strip() == (scratch_home / "one.key").read_text()
    run("copy", "open")
    assert "can be read with no key" in run("copy", "open", "--store", "sealed")
    assert "without encryption" in run("copy", "open", "--to-key-file", "one.key", status=6)


@pytest.mark.parametrize(
    ("args", "status", "remedy"),
    [
        (["~/.local/share/sessync/store/"], 2, "is the store that is being copied"),
        (["~/.local/share/sessync/store/inner"], 2, "overlaps"),
        (["~/.claude/projects/x"], 2, "Claude Code sweeps"),
        (["gs://bucket"], 2, "DEST must be s3://"),
        ([" "], 2, "DEST is empty"),
        (["new", "--store", "nowhere", "--delete"], 2, "nothing to copy"),
        (["new", "--to-endpoint", "localhost"], 2, "--to-endpoint must be a URL"),
        (["new", "--to-key-file", "missing.key"], 6, "Can't read the key file"),
        (["new", "--dry-run"], 0, "Would write"),
    ],
)
def test_bad_input_names_the_remedy_and_writes_nothing(run, scratch_home, args, status, remedy):
    before = files_under(scratch_home / ".local/share")
    assert remedy in run("copy", *args, status=status)
    assert files_under(scratch_home / ".local/share") == before
    assert not (scratch_home / "new").exists()


def test_a_backup_whose_disk_is_away_is_neither_sound_nor_made_again(run, scratch_home):
    (disk := scratch_home / "disk").mkdir()
    run("copy", disk / "backup")
    disk.rename(scratch_home / "away")

    assert "Mount its disk" in run("copy", disk / "backup", status=4)
    assert "no store at" in run("check", "--store", disk / "backup", status=4)
    for command in ("list", "search x", "usage", "refs", "delete --tenant t --if-exists --yes"):
        assert "no store at" in run(*command.split(), "--store", disk / "backup")
    assert not disk.exists()
    assert "Copied 1 session" in run("copy", disk / "backup", "--anew")


def test_a_daemon_that_stays_on_the_old_store_is_named(machines, tmp_path):
    a = machines(store=None)
    a.sessync("init", "--store", tmp_path / "old")
    with a.daemon():
        stays = f"still mirrors to {tmp_path / 'old'}"
        assert stays in a.sessync("init", "--store", tmp_path / "new").stderr
        assert stays in a.sessync("status").stdout
    assert stays not in a.sessync("status").stdout
