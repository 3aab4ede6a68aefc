import html
import re
import shlex
import socket
import threading

import pytest

from tests.support.browsing import forked, talk
from tests.support.world import SESSION


@pytest.mark.parametrize("path", ["/", "/session", "/text", "/image", "/saved", "/style.css"])
def test_every_address_needs_the_token_and_a_loopback_name(get, path):
    for token in ("", "wrong", "é"):
        assert "secret" not in get(path, token=token, status=403).page
    refusal = get(path, headers={"Host": "localhost.example.com"}, status=403)
    assert "default-src 'none'" in refusal.headers["Content-Security-Policy"]
    assert refusal.headers["Referrer-Policy"] == "no-referrer"
    get(path, method="POST", status=405)


def test_the_list_filters_and_pages(world, get):
    a, b = world.host("laptop"), world.host("desktop", "src/site")
    for n in range(31):
        a.ask(f"Task-{n:02}", session=f"s{n}")
    b.ask("Task-99", session="other")
    a.sync()
    b.sync()

    def listed(**query):
        return re.findall(r"Task-(\d\d)", get(**query).page)

    assert len(listed()) == 30
    assert listed(page=2) == ["01", "00"]
    assert listed(host="Desktop") == listed(project="~/src/site") == ["99"]
    assert re.findall("<mark>(.*?)<", get(search="task-07").page) == ["Task-07"]
    assert get(search="task", page=2).page.count("<mark>") == 2
    assert get(search="task", project="~/src/site").page.count("<mark>") == 1
    assert "Task-99" in get(search="OTHE").page, "An id is found too"
    assert "No session matches" in get(host="desktop", project="~/src/app").page
    get(page="x", status=400)


def test_a_fork_is_drawn_and_each_side_has_its_command(world, get):
    forked(world)
    page = get("/session", id=SESSION).page
    assert (page.count("<circle"), page.count("<path")) == (3, 2)
    assert "on-desktop" in page
    assert f">sessync resume {SESSION}<" in page
    other = re.findall(r"at=(\w{32})", page)[1]
    page = get("/session", id=SESSION, at=other).page
    assert "on-laptop" in page
    assert f">sessync restore {SESSION} --at {other[:12]}<" in page


def test_the_command_is_quoted_for_the_shell(world, get):
    a, name = world.host("a"), "it's $(odd) & <b>"
    a.ask("hello", session=name)
    a.sync()
    command = re.search('id="command">(.*?)<', get("/session", id=name).page)[1]
    assert shlex.split(html.unescape(command)) == ["sessync", "resume", name]


def test_a_session_is_downloaded_once_and_never_on_the_loop(world, get, monkeypatch):
    a = world.host("a")
    a.append(talk(*(f"say-{n}" for n in range(130))))
    a.sync()
    threads, download = [], world.backend.get
    monkeypatch.setattr(
        world.backend, "get", lambda n: threads.append(threading.current_thread()) or download(n)
    )
    pages = [get("/session", id=SESSION, page=n).page for n in (1, 2, 3)]
    assert re.findall(r'"auto">say-(\d+)', "".join(pages)) == [str(n) for n in range(130)]
    assert len(threads) == 1
    assert threading.current_thread() not in threads


def test_an_empty_or_unreachable_store_names_the_remedy(world, get):
    assert "sessync sync" in get().page
    assert "sessync list" in get("/session", id="nope", status=404).page
    with world.fault(1, "fail"):
        assert "sessync doctor" in get(status=503).page


def test_a_damaged_session_says_so_above_what_is_sound(world, get):
    a = world.host("a")
    for text in ("sound-part", "lost-part"):
        a.ask(text)
        a.sync()
    world.backend.objects[world.segments()[1]] = b"rot"
    page = get("/session", id=SESSION).page
    assert all(words in page for words in ("is damaged", "sound-part", "check --repair", "--at"))
    del world.backend.objects[world.segments()[0]]
    assert "Stored data is damaged" in get("/session", id=SESSION, status=500).page


def test_a_port_that_is_taken_names_the_remedy(machines):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = machines().sessync("ui", "--port", taken.getsockname()[1], check=False)
    assert done.returncode == 2
    assert "another --port" in done.stderr
