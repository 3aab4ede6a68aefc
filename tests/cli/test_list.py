import pytest

from sessync.claude.entries import tag_line, title_line
from sessync.sync.find import moment_of
from tests.support.browsing import data_of, sessync


@pytest.fixture
def laptop(world):
    """The store holds ``old``, ``mid`` and ``new``, a day apart, uploaded in another order."""
    laptop, desktop = world.host("laptop"), world.host("desktop", "src/site")
    for peer, name, prompt in (
        (laptop, "old", "Fix the Login bug"),
        (desktop, "mid", "Redo the footer"),
        (laptop, "new", "Add retries"),
    ):
        world.time += 86400
        peer.ask(prompt, session=name)
    laptop.append(title_line("new", "Webhooks") + tag_line("new", "Review"), "new")
    laptop.sync()
    desktop.sync()
    return laptop


def ids(peer, *args):
    return [session["id"] for session in data_of(peer, "list", *args)]


def test_the_table_is_newest_first(laptop):
    rows = [row.split() for row in sessync(laptop, "list").stdout.splitlines()]
    assert rows[0] == ["ID", "TITLE", "TAG", "PROJECT", "HOST", "UPDATED"]
    assert rows[1][:5] == ["new", "Webhooks", "Review", "~/src/app", "laptop"]
    assert [row[0] for row in rows[1:]] == ["new", "mid", "old"]


def test_json_has_the_promised_fields(laptop):
    new, mid, _ = data_of(laptop, "list")
    expected = {"id": "new", "title": "Webhooks", "tag": "Review", "host": "laptop"}
    assert new.items() >= {**expected, "cwd": str(laptop.project), "messages": 1}.items()
    assert (mid["title"], mid["tag"]) == ("Redo the footer", None)
    assert new["updated"].endswith("Z")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--tag review", "new"),
        ("--host DESKTOP", "mid"),
        ("--search login", "old"),
        ("--search webhook", "new"),
        ("--search retries", "new"),
        ("--limit 2", "new mid"),
        ("--limit 0", ""),
        ("--offset 1 --limit 1", "mid"),
        ("--offset 9", ""),
        ("--host laptop --offset 1", "old"),
        ("--host desktop --tag review", ""),
    ],
)
def test_filters_combine(laptop, args, expected):
    assert ids(laptop, *args.split()) == expected.split()


def test_since_takes_a_date_and_explains_what_is_none(laptop, world):
    when = moment_of(int((world.time - 1.5 * 86400) * 1000)).isoformat()
    assert ids(laptop, "--since", when) == ["new", "mid"]
    assert "90d" in sessync(laptop, "list", "--since", "lately", status=2).stderr


def test_cwd_finds_the_project_under_another_home(laptop, world):
    other = world.host("other")
    assert ids(other, "--cwd", f"{other.project}/") == ["new", "old"]
    assert ids(other, "--cwd", other.project.parent) == []


@pytest.mark.parametrize("number", ["--limit", "--offset"])
def test_a_huge_number_is_no_traceback(laptop, number):
    assert ids(laptop, number, 10**30) == (["new", "mid", "old"] if number == "--limit" else [])


def test_titles_stay_text(world):
    a = world.host("a")
    a.ask("\x1b[2J\x1b]0;x\x07[bold]hi[/bold]\x9b :smile:")
    a.sync()
    table = sessync(a, "list").stdout
    assert "[bold]hi[/bold] :smile:" in table
    assert table.replace("\n", "").isprintable()


def test_an_empty_store_says_what_to_do(world):
    a = world.host("a")
    result = sessync(a, "list")
    assert (result.stdout, ids(a)) == ("", [])
    assert "sessync sync" in result.stderr
