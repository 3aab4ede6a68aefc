"""What a session's page and the list make of what is stored."""

import base64
import html
import re
import threading
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

from hypothesis import given
from hypothesis import strategies as st

from sessync.errors import StoreUnavailableError
from sessync.remap.origin import Origin
from sessync.web import search_page
from sessync.web.code import coloured
from sessync.web.projects import projects_of
from tests.support.browsing import PIXEL, call, entry, forked, image, line, result, sessync, talk
from tests.support.wait import wait_until
from tests.support.world import SESSION


def store(world, transcript, files=None, session=SESSION):
    peer = world.host(f"host-{len(world.hosts)}")
    peer.append(transcript, session)
    for logical, data in (files or {}).items():
        peer.side_file(logical, session).write_bytes(data)
    peer.sync()
    return peer


def follow(get, page, pattern, **options):
    """Open the first link or image whose tag, from its address on, matches."""
    address = urlsplit(html.unescape(re.search(rf'(?:href|src)="([^"]*)"[^<]*{pattern}', page)[1]))
    return get(address.path, **dict(parse_qsl(address.query)), **options)


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


@given(
    st.text("a \t\n\r*`<&\"'#\\\u202e\ufeff(", max_size=30),
    st.sampled_from(["python", "bash", "console", "yaml", "md", "json", "diff", "unknown"]),
)
def test_colouring_never_alters_code(code, language):
    assert text_of(coloured(code, language)) == code


def test_markdown_is_rendered_in_answers_and_left_alone_in_prompts(world, get):
    said = "# Plan\n- a __init__\n\n| x |\n|--:|\n| 1 |\n\n"
    said += "[docs](https://example.com)\n```py\nif 1: pass"
    store(world, talk(said, said))
    page = get("/session", id=SESSION).page
    assert f">{said}<" in page
    shown = ("<h4>Plan", "<li>", '<td class="right">', 'href="https://example.com"', '"keyword">if')
    assert all(markup in page for markup in shown)


def test_an_edit_is_a_diff(world, get):
    edit = {"old_string": "keep\n\told\n", "new_string": "keep\n\t<new>\n"}
    steps = [
        call("1", "Edit", file_path="/w/a.py", **edit),
        call("2", "MultiEdit", edits=[edit, 7, {"new_string": "more"}]),
        call("3", "Write", content="line\n" * 999),
        call("4", "TodoWrite", todos=[{"content": 5}, None]) + call("5", "Bash", command=[]),
    ]
    store(world, talk("go", [block for step in steps for block in step], cwd="/w"))
    page = get("/session", id=SESSION).page
    lines = [(kind, text_of(code)) for kind, code in re.findall(r'"line (\w+)">(.*)', page)]
    changed = [("same", "keep"), ("removed", "\told"), ("added", "\t<new>")]
    assert lines[:8] == [*changed, *changed, ("gap", ""), ("added", "more")]
    assert all(words in page for words in (">a.py<", "+999", "699 more lines"))


def test_saved_output_and_images_are_served_whole(world, get):
    cited = result("c", f"Full output saved to: C:\\p\\{SESSION}\\tool-results\\x.txt")
    transcript = talk(
        "go", call("c", "Bash"), cited, call("r", "Read"), result("r", [image(PIXEL)])
    )
    store(world, transcript, {"session/tool-results/x.txt": b"<b>" * 999_999})
    store(world, transcript, session="copy")
    for session in (SESSION, "copy"):
        page = get("/session", id=session).page
        saved = follow(get, page, "Read all of the saved")
        assert (saved.content_type, saved.page) == ("text/plain", "<b>" * 999_999)
    picture = follow(get, page, "An image")
    assert picture.content_type == "image/png"
    assert picture.page == base64.b64decode(PIXEL).decode(errors="replace")
    get("/saved", id=SESSION, session=SESSION, name="../../transcript.jsonl", status=404)
    store(world, talk([image(PIXEL, "text/html")]), session="odd")
    get("/image", id="odd", status=404)


def test_an_older_clis_call_links_to_its_subagent(world, get):
    transcript = talk("go", call("c", "Task", prompt="Look"), result("c", "Found"))
    agent = talk("Look", "sub-answer", isSidechain=True)
    store(world, transcript, {"session/subagents/agent-a.jsonl": agent})
    assert "sub-answer" in follow(get, get("/session", id=SESSION).page, "Read this subagent").page


def test_every_message_has_a_link_that_opens_at_it(world, get):
    store(world, talk(*(f"say-{n}." for n in range(130))) + entry("user", "again", "m99", "again"))
    assert "30 messages that a resume" in get("/session", id=SESSION).page
    for number in (59, 60, 129):
        page = get("/session", id=SESSION, all=1, page=number // 60 + 1).page
        opened = follow(get, page, f"Link to message {number + 1}").page
        assert re.search(r'id="target"[^#]*?say-(\d+)', opened)[1] == str(number)
    assert "Rewound" in opened
    hit = follow(get, get(search="say-77.").page, r'>\s*<span class="excerpt').page
    assert re.search(r'id="target"[^#]*?say-(\d+)', hit)[1] == "77"


def test_a_rename_shows_on_every_page_and_growth_is_offered(world, get):
    agent = {"session/subagents/agent-a.jsonl": talk("task")}
    a = store(world, talk(*(f"say-{n}" for n in range(70))), agent)
    first, version = get("/session", id=SESSION).page, world.commits()[-1]
    sessync(a, "rename", SESSION, "Renamed")
    second = follow(get, first, "Next").page
    assert f">sessync resume {SESSION}<" in second
    others = [
        get("/session", id=SESSION, **query).page for query in ({"at": version}, {"agent": "a"})
    ]
    assert all("<h1>Renamed" in page for page in (second, *others))
    seen = get("/session", id=SESSION).page
    a.ask("later")
    a.sync()
    assert ">later<" in follow(get, follow(get, seen, "Next").page, "Load the new").page


def test_the_list_marks_forks_knows_every_host_and_hides_what_is_empty(world, get):
    a, _ = forked(world)
    a.ask("other", session="other")
    a.append(line(type="tag", tag="Review"), "other")
    a.append(line(type="summary", summary="Nothing said"), "stub")
    a.sync()

    def listed(**query):
        return re.findall(r'"row" href="/session\?id=([\w-]+)', get(**query).page)

    assert get().page.count(">Forked<") == 1
    assert (listed(host="laptop"), listed(host="desktop")) == (["other", SESSION], [SESSION])
    assert listed(tag="review") == ["other"]
    assert "Nothing said" in follow(get, get().page, "Show 1 with no conversation").page

    (sibling,) = world.hosts[0].restore().siblings
    side = follow(
        get, get("/session", id=SESSION).page, r'>\s*<b><span class="host[^>]*>laptop'
    ).page
    assert "on-laptop" in side
    assert f">sessync resume {sibling}<" in side


def test_a_project_is_one_entry_whatever_its_paths():
    def at(host, cwd, *remotes, **fields):
        return Origin(host=host, home=f"/{host}", cwd=cwd, remotes=remotes, **fields)

    sessions = [
        [at("a", "/a/app", "x/app")],
        [at("b", "/b/work/clone", "me/app", "x/app")],
        [at("c", "/c/app")],
        [at("d", "/srv/build"), at("a", "/a/app", "x/app")],
        [at("c", "/c/app/.claude/worktrees/w", root="/c/app")],
        [at("e", "/mnt/app")],
        [at("f", "/f/app", "y/other")],
        [at("a", "/a/notes")],
    ]
    names = [project.name for project in projects_of(sessions, [("/mnt", "/a")])]
    assert names == [*["x/app"] * 6, "y/other", "~/notes"]


def test_a_missing_or_unreachable_store_says_so_and_search_still_answers(world, get):
    assert "The store is missing" in get().page
    store(world, talk("first", "word"))
    outage = mock.patch.object(world.backend, "list", side_effect=StoreUnavailableError("Down."))
    with outage:
        get(search="word", status=503)
    get(search="word")
    with outage:
        get(status=503)
        page = get(search="word").page
    assert all(words in page for words in ("be reached", "from the index", "<mark>word"))


def test_a_long_first_search_shows_its_progress(monkeypatch):
    monkeypatch.setattr(search_page, "_PATIENCE_SECONDS", 0.01)
    searches, may_finish = search_page.Searches(), threading.Event()

    def search(on_progress):
        on_progress(3, 50)
        may_finish.wait(60)
        on_progress(50, 50)
        return "hits"

    assert searches.answer("key", search) is None
    assert (searches.done, searches.total) == (3, 50)
    may_finish.set()
    wait_until(lambda: searches.answer("key", search) == "hits")
