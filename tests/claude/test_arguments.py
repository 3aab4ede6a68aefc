import pytest

from sessync.claude.arguments import Arguments


@pytest.mark.parametrize(
    ("given", "rest", "continues", "chooser", "resumes"),
    [
        ("-p hi --continue", "-p hi", True, None, None),
        ("-cp hi", "-p hi", True, None, None),
        ("-p -- --continue", None, False, None, None),
        ("--append-system-prompt -c", None, False, None, None),
        ("--resume abc -p", None, False, "--resume", "abc"),
        ("--resume=abc", None, False, "--resume", "abc"),
        ("-r -p", None, False, "--resume", None),
        ("--session-id abc", None, False, "--session-id", None),
        ("-r abc --fork-session --session-id new", None, False, "--resume", "abc"),
        ("--resume-session-at abc", None, False, None, None),
    ],
)
def test_the_options_that_choose_a_session_are_found(given, rest, continues, chooser, resumes):
    prints = "-p" in (rest or given).split()
    expected = Arguments(tuple((rest or given).split()), continues, chooser, resumes, False, prints)
    assert Arguments.parse(given.split()) == expected
