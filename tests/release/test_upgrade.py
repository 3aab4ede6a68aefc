"""A host that is upgraded from the release, with its daemon and its mistakes."""

import json
from pathlib import Path

from tests.support.desk import Session, settings_of

FORGET_A_REWRITE = """
    import sys
    from sessync import flush, StoreUnavailableError
    from sessync.backends.directory import DirectoryBackend

    put, commits = DirectoryBackend.put, []

    def fail_the_second_commit(self, name, data):
        if name.startswith("sessions/") and "-tip-" not in name:
            commits.append(name)
            if len(commits) == 2:
                raise StoreUnavailableError("down")
        put(self, name, data)

    DirectoryBackend.put = fail_the_second_commit
    try:
        flush()
    except StoreUnavailableError:
        flush()
"""


def test_check_finds_and_repairs_a_rewrite_that_the_release_forgot(released):
    a = released()
    session = Session(settings_of(a), a.project()).say("one").say("two").say("three")
    a.sessync("sync")
    boundary = b'{"type":"system","subtype":"compact_boundary"}\n'
    session.path.write_bytes(boundary + b"".join(session.path.read_bytes().splitlines(True)[-2:]))
    (results := session.path.with_suffix("") / "tool-results").mkdir(parents=True)
    (results / "big.txt").write_text("y" * 5_000_000)
    a.sdk(FORGET_A_REWRITE)
    a.sessync("check")
    assert not session.is_stored()

    a.install()
    found = a.sessync("check", check=False)
    assert (found.returncode, "not what this host has written" in found.stdout) == (6, True)
    assert "repaired" in a.sessync("check", "--repair").stdout
    assert session.is_stored()
    a.sessync("check")


def test_an_upgrade_beside_the_releases_daemon_harms_nothing_and_asks_for_a_restart(released):
    a = released()
    session = Session(settings_of(a), a.project()).say("before")
    with a.daemon():
        session.wait_until_stored()
        a.install()
        for text in ("one", "two"):
            session.say(f"{text} by the command")
            assert "Restart it" in a.sessync("sync").stderr
            session.say(f"{text} by the daemon").wait_until_stored()
        assert "Restart it" in json.loads(a.sessync("status", "--json").stdout)["warnings"][0]

    commits = set(Path(a.env["SESSYNC_STORE"]).glob("sessions/*/*"))
    with a.daemon():
        assert a.sessync("sync").stderr == "Up to date.\n"
    assert set(Path(a.env["SESSYNC_STORE"]).glob("sessions/*/*")) == commits
    versions = json.loads(a.sessync("history", session.id, "--json").stdout)["versions"]
    assert [version["tip"] for version in versions if version["tip"]] == ["default"]
    a.sessync("check")
