import pytest

from sessync.claude.markup import spans_of, unwrap_result

PROMPT_COMMAND = "<command-message>t is running…</command-message>\n<command-name>/t</command-name>"
REMINDER = "<system-reminder>\nBe brief\n</system-reminder>"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{PROMPT_COMMAND}\n<command-args>a <b> c</command-args>",
            [("command", "/t a <b> c")],
        ),
        (
            "<command-name>/exit</command-name>\n  <command-args></command-args>",
            [("local_command", "/exit")],
        ),
        ("<bash-input>ls > x</bash-input>", [("shell", "!ls > x")]),
        ("<bash-stdout>  x</bash-stdout><bash-stderr></bash-stderr>", [("output", "  x")]),
        ("<ide_selection>l</ide_selection>\nwhy?", [("reminder", "l"), ("plain", "why?")]),
        (f"a\n{REMINDER}\nb", [("plain", "a"), ("reminder", "Be brief"), ("plain", "b")]),
        (
            "<task-notification>\n<status>done</status>\n</task-notification>",
            [("reminder", "status: done")],
        ),
        ('<teammate-message teammate_id="t">\nhi\n</teammate-message>', [("plain", "hi")]),
    ],
)
def test_the_clis_tags_become_what_they_stand_for(text, expected):
    assert [(span.form, span.text) for span in spans_of(text)] == expected


@pytest.mark.parametrize(
    "text",
    [f"What is {REMINDER}?", f"```\n{REMINDER}\n```", "<bash-input>never closed", "<b>bold</b>"],
)
def test_tags_that_a_person_wrote_stay_text(text):
    assert [(span.form, span.text) for span in spans_of(text)] == [("plain", text)]


def test_a_result_loses_its_wrapper_and_the_reminders_after_it():
    output, reminders = unwrap_result(f"<tool_use_error>No</tool_use_error>\n\n{REMINDER}\n")
    assert (output, [span.text for span in reminders]) == ("No", ["Be brief"])
    assert unwrap_result(f"1\t{REMINDER}") == (f"1\t{REMINDER}", [])
