"""Titles, beside those that the SDK gives the same files."""

import pytest
from claude_agent_sdk import list_sessions
from msgspec.structs import replace

from sessync.claude.summary import Summarizer, with_opening
from tests.support.browsing import entry, line, talk
from tests.support.world import SESSION

TRIAGE = (
    "<command-message>triage</command-message>\n<command-name>/triage</command-name>\n"
    "<command-args>flaky login test</command-args>"
)
INIT = "<command-message>init is running…</command-message>\n<command-name>/init</command-name>"
SHELL = "<bash-input>git status</bash-input>"
STRAY = line(type="summary", summary="Summed up", leafUuid="elsewhere")
FILES = {
    "a slash command": (talk(TRIAGE, "ok"), "/triage flaky login test"),
    "a bare one": (talk(INIT, "ok"), "/init"),
    "a bare one, then words": (talk(INIT, "ok", "Fix it"), "Fix it"),
    "a local command": (talk("<command-name>/model</command-name>"), "/model"),
    "a shell escape": (talk(SHELL, "ok", "<bash-stdout>clean</bash-stdout>"), "!git status"),
    "one, then words": (talk(SHELL, "ok", "Fix it"), "Fix it"),
    "a hook": (talk("<session-start-hook>hi</session-start-hook>", "ok", "Fix it"), "Fix it"),
    "the editor": (talk("<ide_opened_file>a.py</ide_opened_file>\nFix it"), "Fix it"),
    "a reminder": (talk("<system-reminder>Mind</system-reminder>\nFix it"), "Fix it"),
    "a tag of one's own": (talk(f"<task>Fix it{' ' * 300}</task>"), "Fix it"),
    "a tag as the topic": (talk("<div> won't centre"), "<div> won't centre"),
    "half an emoji": (talk(TRIAGE.replace("test", "\ud83d")), "/triage flaky login ?"),
    "only the last prompt": (
        entry("user", "s", None, "So far", isCompactSummary=True)
        + line(type="last-prompt", lastPrompt="Fix it"),
        "Fix it",
    ),
    "an older CLI's title": (STRAY + talk("Fix it"), "Summed up"),
}


def summary_of(*chunks):
    summary = None
    for chunk in chunks:
        summarizer = Summarizer(summary)
        summarizer.feed(chunk)
        summary = summarizer.take()[0]
    return summary


def sdk_title(home, data):
    path = home / ".claude/projects/-w" / f"{SESSION}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path, list_sessions()[0].summary


@pytest.mark.parametrize(("data", "title"), FILES.values(), ids=FILES)
def test_a_title_says_at_least_what_the_sdks_does(scratch_home, data, title):
    path, theirs = sdk_title(scratch_home, data)
    assert theirs in title or theirs.startswith("<"), "The SDK has other words."
    summary = summary_of(data)
    assert summary == summary_of(*data.splitlines(keepends=True))
    assert (summary.label, summary.lacks_opening) == (title, False)
    as_released = replace(summary, opening="", opening_rank=0)
    assert with_opening(as_released, path).label == title


def test_a_title_of_another_session_does_not_name_a_long_one(scratch_home):
    long = talk("Fix it", "x" * 70_000)
    assert summary_of(STRAY, long).label == sdk_title(scratch_home, STRAY + long)[1] == "Fix it"
    assert summary_of(STRAY.replace(b"elsewhere", b"m1"), long).label == "Summed up"


def test_the_formats_first_prompt_is_as_it_was():
    assert summary_of(talk(SHELL, "ok", "Fix it")).first_prompt == SHELL
    assert summary_of(talk(TRIAGE, "ok")).messages == 1
    assert summary_of(talk("Fix it")).opening_rank == 0
