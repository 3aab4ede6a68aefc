"""What a person sees in the interactive CLI, on two hosts with the hooks installed."""

import contextlib
import json

import pytest
from msgspec.structs import replace

from sessync.service.setup.managers import service_for
from sessync.store.tree import load_conversations
from sessync.sync.local.facts import FAILURE
from sessync.sync.local.host import Host
from tests.support.desk import settings_of, stored
from tests.support.scenes import heard
from tests.support.terminal import Window
from tests.support.wait import wait_until
from tests.support.world import find, read_version

REMOTE = "git@example.com:org/app.git"


@pytest.fixture
def turn(model):
    """Send a prompt, and wait until the hooks have stored its answer."""

    def take(machine, window, prompt):
        model.rules[prompt] = [{"text": (answer := f"Answer to {prompt.lower()}.")}]
        window.enter(prompt)
        window.wait_for(answer)
        wait_until(lambda: any(answer in side for side in sides(machine)), what="the flush")

    return take


def sides(machine):
    """The transcript of each of the stored session's conversations."""
    with contextlib.closing(Host(settings_of(machine))) as host:
        session = next(iter(host.db.scan_rows()), None)
        if not session or not stored(host.settings, session.id):
            return []
        objects = find(host, session.id)
        return objects.retry_if_listing_changed(
            lambda: [
                read_version(objects, branch)["transcript.jsonl"].decode()
                for branch in load_conversations(objects)
            ]
        )


def test_there_and_back_with_both_windows_open_forks_only_on_purpose(machines, model, turn):
    a, b = machines("laptop"), machines("desktop")
    here, there = a.project(git_remote=REMOTE), b.project("work/app", git_remote=REMOTE)
    for machine in (a, b):
        machine.sessync("hooks", "install")
    a.sessync("statusline", "install")
    a.git("checkout", "-b", "parser", cwd=here)
    (here / "draft.py").write_text("unfinished")

    with Window(a, cwd=here) as laptop:
        turn(a, laptop, "FIRST")
        session = a.transcripts()[0].stem
        # The store lacks this bookkeeping when the desktop goes on, and the window builds on it.
        laptop.enter("/color red")
        laptop.wait_for("Session color")
        with Window(b, "sessync", "resume", session, cwd=there) as desktop:
            desktop.wait_for(f"sessync: Restored {session} from laptop")
            differs = "is on main, not on parser; it lacks the uncommitted edits to draft.py"
            desktop.wait_for(differs)
            turn(b, desktop, "SECOND")
            assert differs in heard(model)
            assert "Restored" not in heard(model)

            laptop.enter("TOO_SOON")
            laptop.wait_for("has gone on at desktop, so your prompt was held")
            laptop.wait_for(f"/resume {session}")
            laptop.clear()
            laptop.enter(f"/resume {session}")
            laptop.wait_for("Answer to second.")
            turn(a, laptop, "THIRD")
            assert "Answer to second." in heard(model)
            assert "TOO_SOON" not in json.dumps(model.turns)
            assert len(sides(a)) == 1
            laptop.wait_for("sessync: stored")

            model.rules["ANYWAY"] = [{"text": "Going my own way."}]
            desktop.enter("ANYWAY")
            desktop.wait_for("has gone on at laptop, so your prompt was held")
            desktop.press("Enter")
            desktop.wait_for("Going my own way.")
            desktop.wait_for("kept as a fork")
            assert "Answer to second." in heard(model)
            assert "Answer to third." not in heard(model)
            wait_until(lambda: any("Going my own way." in side for side in sides(b)))
    assert len(sides(b)) == 2

    c = machines("third")
    (result,) = json.loads(c.sessync("restore", session, "--cwd", c.project(), "--json").stdout)
    for name, has, lacks in [
        (session, "Going my own way.", "Answer to third."),
        (result["siblings"][0], "Answer to third.", "Going my own way."),
    ]:
        c.claude("what was said?", "--resume", name, cwd=c.project())
        assert all(text in heard(model) for text in ("Answer to first.", "Answer to second.", has))
        assert lacks not in heard(model)


def test_a_window_that_is_closed_after_a_hold_hides_nothing(machines, model, turn):
    """On exit the CLI names its own leaf as the one to resume from, in the file that was pulled."""
    a, b = machines("laptop"), machines("desktop")
    a.sessync("hooks", "install")
    with Window(a, cwd=a.project()) as laptop:
        turn(a, laptop, "FIRST")
        session = a.transcripts()[0].stem
        b.sessync("run", "--", "claude", "-p", "ELSEWHERE", "--resume", session, cwd=b.project())
        laptop.enter("TOO_SOON")
        laptop.wait_for("your prompt was held")
        laptop.clear()
        laptop.close()

    with Window(a, "claude", "--continue", cwd=a.project()) as laptop:
        laptop.wait_for("has gone on at desktop, and this window lacks those turns")
        laptop.enter("STILL_TOO_SOON")
        laptop.wait_for("Original prompt: STILL_TOO_SOON")
        laptop.clear()
        laptop.enter(f"/resume {session}")
        laptop.wait_for("ELSEWHERE")
        turn(a, laptop, "LAST")
    assert "ELSEWHERE" in heard(model)
    assert len(sides(a)) == 1


def test_a_stored_line_of_a_held_prompt_is_not_what_a_resume_goes_on_from(machines, model, turn):
    """It is the restored file's last line, and hangs from the turn before the other host's."""
    a, b = machines("laptop"), machines("desktop")
    a.sessync("hooks", "install")
    with Window(a, cwd=a.project()) as laptop:
        turn(a, laptop, "FIRST")
        (transcript,) = a.transcripts()
        session = transcript.stem
        b.sessync("run", "--", "claude", "-p", "ELSEWHERE", "--resume", session, cwd=b.project())
        laptop.enter("TOO_SOON")
        laptop.wait_for("your prompt was held")
        laptop.clear()
        wait_until(lambda: "TOO_SOON" in transcript.read_text(), what="the held prompt's line")
        a.sessync("sync")
        laptop.close()
    a.sessync("restore", session, cwd=a.project())

    with Window(a, "claude", "--continue", cwd=a.project()) as laptop:
        turn(a, laptop, "LAST")
    assert "ELSEWHERE" in heard(model)
    assert len(sides(a)) == 1


def test_a_catch_up_gives_the_note_anew_and_says_that_code_is_waiting(machines, model, turn):
    """The note that the window got on opening is left on a branch that nobody goes on from."""
    a, b = machines("laptop"), machines("desktop", env={"SESSYNC_CODE": "1"})
    here, there = a.project(git_remote=REMOTE), b.project("work/app", git_remote=REMOTE)
    a.sessync("hooks", "install")
    session = a.claude("hello", cwd=here)["session_id"]
    wait_until(lambda: sides(a), what="the flush")
    b.sessync("run", "--", "claude", "-p", "moved", "--resume", session, cwd=there)
    with Window(a, "sessync", "resume", session, cwd=here) as laptop:
        laptop.enter("/color red")
        wait_until(lambda: "move 2" in a.transcript(session).read_text(), what="the note")
        (there / "f.txt").write_text("unfinished")
        b.sessync("run", "--", "claude", "-p", "ELSEWHERE", "--resume", session, cwd=there)
        laptop.enter("TOO_SOON")
        laptop.wait_for("your prompt was held")
        laptop.clear()
        laptop.enter(f"/resume {session}")
        laptop.wait_for("is waiting. Get it with `sessync code apply`.")
        turn(a, laptop, "LAST")
        last_note = heard(model).rpartition("Its memory directory is now `")[2]
        assert last_note.startswith(str(a.claude_dir))
        assert "is waiting" not in heard(model)
        assert "Code from desktop" in a.sessync("status").stdout

        model.rules["FAIL"] = [{"error": "no such luck"}]
        laptop.enter("FAIL")
        wait_until(lambda: "no such luck" in sides(a)[0], what="the flush after an API error")


@pytest.mark.parametrize("is_held", [True, False])
def test_a_shell_command_in_a_stale_window_forks_aloud(machines, model, turn, is_held):
    a, b = machines("laptop"), machines("desktop")
    a.sessync("hooks", "install")
    model.rules["OWN_WAY"] = [{"text": "The shell has spoken."}]
    with Window(a, cwd=a.project()) as laptop:
        turn(a, laptop, "FIRST")
        session = a.transcripts()[0].stem
        b.sessync("run", "--", "claude", "-p", "ELSEWHERE", "--resume", session, cwd=b.project())
        if is_held:
            laptop.enter("TOO_SOON")
            laptop.wait_for("your prompt was held")
            laptop.clear()
            laptop.wait_until(lambda: "TOO_SOON" not in laptop.typed, "an empty input box")
        laptop.press("!")
        laptop.wait_for("shell mode")
        laptop.press("-l", "echo OWN_WAY")
        laptop.wait_for("echo OWN_WAY")
        laptop.press("Enter")
        laptop.wait_for("What you add here is kept as a fork")
        wait_until(lambda: len(sides(a)) == 2, what="the fork")
        laptop.enter(f"/resume {session}")
        turn(a, laptop, "LAST")
    assert "The shell has spoken." in heard(model)
    assert "ELSEWHERE" not in heard(model)
    assert len(sides(a)) == 2
    assert "Behind" not in a.sessync("status").stdout


def test_expired_credentials_and_a_dead_daemon_are_shown_to_the_person(machines, model, bucket):
    a = machines("laptop", store=bucket)
    settings = settings_of(a)
    a.sessync("hooks", "install")
    a.sessync("statusline", "install")
    unit = service_for(settings).path
    unit.parent.mkdir(parents=True)
    unit.write_text("[Service]\n")
    model.rules |= {
        "SLOW": [{"tool": "Read", "input": {"file_path": "none"}}, {"text": "late", "delay": 60}],
        "AGAIN": [{"text": "Once more."}],
    }

    with Window(a, cwd=a.project()) as laptop:
        laptop.wait_for("sessync: The daemon on laptop isn't running")
        laptop.wait_for("sessync: daemon stopped")
        laptop.enter("SLOW")
        wait_until(lambda: len(model.turns) == 2)
        laptop.press("Escape")
        session = wait_until(a.transcripts)[0].stem
        wait_until(lambda: stored(settings, session), what="the flush after an interrupt")
        laptop.wait_for("Interrupted")
        assert laptop.screen.count("The daemon on laptop isn't running") == 1

        expired = {"AWS_SESSION_TOKEN": "old", "AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}
        with (
            a.daemon(env=expired, ready=False, check=False) as daemon,
            contextlib.closing(Host(settings)) as host,
        ):
            daemon.wait_for("waiting for the store")
            failure = wait_until(lambda: host.db.get_fact(FAILURE))
            host.db.set_fact(FAILURE, replace(failure, since=failure.since - 120))
            laptop.enter("AGAIN")
            laptop.wait_for("Once more.")
            laptop.wait_for(f"min. {' '.join(failure.message.split())}")
            assert "sessync: Mirroring on laptop has been failing for" in laptop.screen
            assert "expired" in failure.message
            daemon.stop(9)
    assert "sessync" not in heard(model).replace(str(a.root), "")
