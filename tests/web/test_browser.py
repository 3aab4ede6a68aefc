"""The installed ``sessync ui`` in headless Chromium."""

import base64
import contextlib
import os
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from sessync.backends.keys import Key
from tests.support.browsing import PIXEL, call, image, line, result, talk
from tests.support.machine import SCRIPTS
from tests.support.programs import require_program
from tests.support.workload import Conversation

HTML = "</pre></title>\"'><script>window.ran=1</script><img src=x onerror=ran=1>{{7*7}}"
MARKDOWN = """
[a](javascript:ran=1) [b](JaVaScRiPt&colon;ran=1) [c](data:text/html,x)
[d](/session) [e](//example.com)
[safe](https://example.com/"onmouseover="ran=1) ![pixel](http://example.com/t.png)
<vbscript:x>
![data](data:image/png;base64,AAAA)
<iframe src="http://example.com"></iframe> <style>*{top:0}</style>

| <i>a | b |
|--:|:-:|
| <img src=x onerror=ran=1> | `a\\|b` |

```"><script>window.ran=1</script>
x
```
"""
FILLER = "Filler.\n\n" * 99
CODE = "\ndef parseZeppelinHeader(**a, **b):\n\treturn `x` < 2  \n"
SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg" onload="ran=1"/>').decode()
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def browsing(machine):
    """Also checks that the page stayed on its server, logged no token and left no file."""
    chromium = require_program("chromium")
    machine.sessync("sync")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        machine.popen(SCRIPTS / "sessync", "ui", "--log-level=debug", **pipes) as server,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(server.kill)
        origin, token = server.stdout.readline().strip().split("?token=")
        launcher = stack.enter_context(sync_playwright()).chromium
        browser = launcher.launch(
            executable_path=chromium, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.set_default_timeout(90_000)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append((request.url, request.headers)))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(f"{origin}?token={token}")
        yield page
        assert origin.startswith("http://127.0.0.1:")
        assert all(url.startswith(origin) and not sent.get("referer") for url, sent in requests)
        assert complaints == []
        server.terminate()
        assert token not in server.communicate(timeout=60)[1]
        assert server.returncode == 0
    assert not list((machine.root / "tmp").glob("sessync-*"))


def write(machine, name, data):
    path = machine.claude_dir / "projects/-w" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def search(page, text):
    page.keyboard.press("/")
    page.keyboard.type(text)
    page.keyboard.press("Enter")
    page.locator("mark").first.wait_for()


@pytest.fixture(params=["directory", "encrypted MinIO"])
def a(request, machines):
    if request.param == "directory":
        return machines()
    return machines(
        store=request.getfixturevalue("bucket"), env={"SESSYNC_KEY": Key.generate().text}
    )


def test_a_transcript_full_of_html_stays_text_and_works_from_the_keyboard(a):
    a.env["SESSYNC_HOST"] = "<i>host"
    answer = f"**{HTML[:40]}** `{HTML}`\n```html\n{HTML}\n```\n\ud800\n\n{MARKDOWN}"
    pictures = [image(PIXEL), image(SVG, "image/svg+xml"), image("", url="http://example.com/x")]
    steps = HTML, call("c", HTML, command=HTML), result("c", HTML), answer, pictures
    write(a, "s.jsonl", talk(*steps, cwd=f"/{HTML}", gitBranch=HTML) + line(type="tag", tag=HTML))
    write(a, "s/subagents/agent-x.jsonl", talk(HTML, "from the subagent", isSidechain=True))
    write(a, "s/subagents/agent-x.meta.json", line(description=HTML, toolUseId="c"))
    with browsing(a) as page:
        page.set_viewport_size({"width": 375, "height": 700})

        def check():
            page.wait_for_load_state()
            assert HTML in page.inner_text("body")
            assert page.locator("body script, body i, img[onerror]").count() == 0
            assert page.evaluate("() => [window.ran, document.body.scrollWidth]") == [None, 375]

        check()
        page.press(".sessions a", "Enter")
        page.wait_for_url("**/session?*")
        check()
        links = page.locator(".prose a[href]").evaluate_all("links => links.map(a => a.origin)")
        assert links == ["https://example.com", "http://example.com"]
        assert page.locator("main img").evaluate_all("all => all.map(i => i.naturalWidth)") == [1]
        assert page.locator("main :is(iframe, style, [onmouseover]), td.right").count() == 1
        assert not page.is_visible("details pre")
        page.press("summary", "Enter")
        assert page.locator("details pre").last.inner_text() == HTML
        page.press("[data-copy]", "Enter")
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("() => navigator.clipboard.readText()") == "sessync resume s"
        page.click("text=Read this subagent")
        page.get_by_text("from the subagent").wait_for()
        check()
        search(page, "<SCRIPT>window")
        assert page.locator("mark").first.inner_text() == "<script>window"
        check()


@pytest.mark.parametrize("a", ["encrypted MinIO"], indirect=True)
def test_a_20_mb_transcript_comes_in_small_pages_and_a_hit_opens_at_its_message(a):
    conversation = Conversation("/w")
    data = b"".join(conversation.steps(8 << 20))
    data += conversation.exchange("Parse it", FILLER + f"```py\n{CODE}\n```")
    data += b"".join(conversation.steps(7 << 20)) + conversation.exchange("x" * (5 << 20), "Fin")
    write(a, f"{conversation.id}.jsonl", data)
    with browsing(a) as page:
        page.click(".sessions a")
        page.wait_for_url("**/session?*")
        assert page.locator("details").count() > 20
        assert len(page.content()) < 500_000
        page.get_by_role("link", name="Last", exact=True).first.click()
        page.get_by_text("Fin", exact=True).wait_for()
        assert len(page.content()) < 500_000
        link = page.locator(".prompt-turn .hint a").evaluate("link => link.href")
        assert len(page.request.get(link).body()) == 5 << 20

        page.wait_for_load_state()
        search(page, "zeppelinheader(**")
        for key in ("j", "j", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#target pre")).to_be_in_viewport()
        assert page.evaluate("() => [...CSS.highlights.get('found')].map(String)") == [
            "ZeppelinHeader(**"
        ]
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        page.get_by_role("button", name="Copied").wait_for()
        assert page.evaluate("() => navigator.clipboard.readText()") == CODE

        chooser = page.get_by_label("Page", exact=True).first
        chooser.fill("7")
        chooser.press("Enter")
        page.wait_for_url("**page=7*")
        page.keyboard.press("]")
        page.wait_for_url("**page=8*")
