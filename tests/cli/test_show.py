import json
import re

import pytest
from markdown_it import MarkdownIt

from tests.support.browsing import call, data_of, entry, forked, line, result, sessync, talk
from tests.support.machine import TOOLS
from tests.support.world import SESSION


def holding(world, transcript, files=None):
    peer = world.host("a")
    peer.append(transcript)
    for logical, data in (files or {}).items():
        peer.side_file(logical).write_bytes(data)
    peer.sync()
    return peer


def texts(peer, *args, name=SESSION):
    return [m["parts"][0]["text"] for m in data_of(peer, "show", name, *args)["conversation"]]


def test_a_real_session_matches_the_sdk_and_then_what_the_cli_resumes(machines, model):
    a = machines()
    project = a.project()
    agent = {"description": "Look around", "prompt": "sub-task", "run_in_background": False}
    model.rules["DO_IT"] = [
        {"tool": "Write", "input": {"file_path": str(project / "x.txt"), "content": "hi"}},
        {"tool": "Agent", "input": {**agent, "subagent_type": "general-purpose"}},
        {"text": "all-done"},
    ]
    session = a.claude("DO_IT", *TOOLS, cwd=project)["session_id"]
    a.sessync("sync")
    shown = json.loads(a.sessync("show", session, "--json").stdout)
    script = f"""
        from claude_agent_sdk import get_session_messages
        print(*(message.uuid for message in get_session_messages({session!r})))
    """
    assert [m["uuid"] for m in shown["conversation"]] == a.sdk(script).split()
    assert [one["description"] for one in shown["subagents"]] == ["Look around"]

    for prompt in ("/compact", "carry-on"):
        a.claude(prompt, "--resume", session, cwd=project)
    a.sessync("sync")
    text, heard = a.sessync("show", session).stdout, json.dumps(model.turns[-1]["messages"])
    landmarks = re.compile("being continued|all-done|carry-on")
    # The summary quotes the last answer, and the CLI also keeps that message itself.
    expected = ["being continued", "all-done", "all-done", "carry-on"]
    assert landmarks.findall(text) == landmarks.findall(heard) == expected
    assert "[Write " not in text
    assert "[Write " in a.sessync("show", session, "--earlier").stdout
    assert f"- {project}/x.txt" in a.sessync("show", session, "--format", "brief").stdout


def test_limit_and_offset_page_through_the_messages(world):
    a = holding(world, talk("a", "b", "c", "d"))
    assert texts(a, "--offset", 1, "--limit", 2) == ["b", "c"]
    assert texts(a, "--offset", -1) == ["d"]
    assert texts(a, "--offset", 10**30) == texts(a, "--limit", 0) == []
    page = sessync(a, "show", SESSION, "--limit", 1)
    assert "#1 User  m0\n  a\n" in page.stdout
    assert "--offset 1" in page.stderr


def test_a_subagent_is_listed_and_can_be_read(world):
    files = {
        "session/subagents/agent-abc.jsonl": talk("task", "found", isSidechain=True),
        "session/subagents/agent-abc.meta.json": line(agentType="Explore", description="Look"),
    }
    a = holding(world, talk("main"), files)
    assert "abc  Explore  Look" in sessync(a, "show", SESSION).stdout
    assert texts(a, "--agent", "agent-AB") == ["task", "found"]
    sessync(a, "show", SESSION, "--agent", "zzz", status=3)


def test_an_older_clis_agent_file_that_is_stored_alone_has_its_messages(world):
    assert texts(holding(world, talk("task", "found", isSidechain=True))) == ["task", "found"]


def test_what_a_compaction_replaced_is_found_though_the_entry_it_names_is_not(world):
    boundary = line(type="system", subtype="compact_boundary", uuid="b", logicalParentUuid="gone")
    summary = entry("user", "sum", "b", "so far", isCompactSummary=True)
    a = holding(world, talk("the request", "done") + boundary + summary)
    assert "--earlier" in sessync(a, "show", SESSION).stderr
    assert texts(a, "--earlier") == ["the request", "done", "so far"]
    assert "request:\n  the request" in sessync(a, "show", SESSION, "--format", "brief").stdout


def test_rewound_messages_are_counted_and_reached_by_all_or_by_uuid(world):
    a = holding(world, talk("a", "b", "c") + entry("user", "last", None, "alone"))
    assert texts(a) == ["alone"]
    assert "3 messages" in sessync(a, "show", SESSION).stderr
    assert "#2 Claude (rewound)" in sessync(a, "show", SESSION, "--all").stdout
    assert texts(a, "--message", "M1") == ["b", "c", "alone"]
    assert texts(a, "--message", "m2", "--offset", -1, "--limit", 2) == ["b", "c"]
    assert "--all --offset 2" in sessync(a, "show", SESSION, "--message=m1", "--limit=1").stderr
    sessync(a, "show", SESSION, "--message", "m", status=2)
    sessync(a, "show", SESSION, "--message", "zz", status=3)


def test_a_prompt_typed_during_a_call_is_a_place_to_fork(world):
    queued = {"type": "queued_command", "prompt": "meanwhile"}
    typed = line(type="attachment", uuid="q", parentUuid="m1", attachment=queued)
    a = holding(world, talk("a", "b") + typed + entry("assistant", "end", "q", "c"))
    copy = sessync(a, "fork", SESSION, "--at", "q").stdout.strip()
    assert texts(a, name=copy) == ["a", "b", "meanwhile"]


def test_verbose_prints_all_of_a_saved_output(world):
    preview = f"Full output saved to: /p/{SESSION}/tool-results/x.txt\n\nPreview: start"
    steps = call("c", "Bash"), result("c", f"<persisted-output>\n{preview}\n</persisted-output>")
    a = holding(world, talk("go", *steps), {"session/tool-results/x.txt": b"start\nthe end\n"})
    assert "the end" in sessync(a, "show", SESSION, "--verbose").stdout
    assert not re.search("the end|persisted", sessync(a, "show", SESSION).stdout)


def test_each_local_id_shows_its_own_branch_or_version(world):
    a, _ = forked(world)
    (sibling,) = a.restore().siblings
    start = data_of(a, "history", SESSION)["versions"][-1]["commit"]
    assert texts(a) == ["start", "on-laptop"]
    assert texts(a, name=sibling[:8]) == ["start", "on-desktop"]
    assert texts(a, "--at", start[:12]) == texts(a, name=a.restore(at=start).id) == ["start"]


def test_bad_lines_are_named_and_the_rest_is_shown(world):
    one, two, three, four = talk("a", "b", "c", "d").splitlines(keepends=True)
    odd = b"\xef\xbb\xbf" + one[:-1] + b"\r\n" + b"\0" * 9 + b"\n" + two[:20] + three + four[:-1]
    a = holding(world, odd)
    assert texts(a) == ["a", "d"]
    assert "lines 2, 3 of the transcript" in sessync(a, "show", SESSION).stderr


def test_damage_exits_6_and_offers_the_last_sound_version(world):
    a = world.host("a")
    for text in ("one", "two", "three"):
        a.ask(text)
        a.sync()
    first, second, _ = world.segments()
    world.backend.objects[second] = b"rot"
    b = world.host("b")
    assert f"--at {first[-32:-20]}" in str(sessync(b, "show", SESSION, status=6).exception)
    assert texts(b, "--at", first[-32:-20]) == ["one"]


@pytest.mark.parametrize("style", ["text", "markdown", "jsonl", "brief"])
def test_no_format_lets_a_control_sequence_through(world, style):
    text = "x\x1b[2J\x1b]0;t\x07\x9b\u202e\ry"
    a = holding(world, talk(text).replace(b"\\u009b", "\x9b".encode()))
    printed = sessync(a, "show", SESSION, "--format", style).stdout
    assert printed.replace("\n", "").isprintable()
    assert (
        json.loads(printed)["message"]["content"] == text if style == "jsonl" else "xy" in printed
    )


def test_content_cannot_close_its_fence_in_markdown(world):
    text = "``\x00`\n````\n# Heading <img src=x> `[a](b)"
    a = holding(world, talk(text, call("c", "<b>`", command=text), result("c", text)))
    html = MarkdownIt().render(sessync(a, "show", SESSION, "--format", "markdown").stdout)
    assert (html.count("<h1>"), html.count("<pre>")) == (1, 2)
    assert not any(tag in html for tag in ("<img", "<a ", "<b>"))


def test_a_brief_is_bounded_and_holds_only_what_happened(world):
    steps = [call("bad", "Edit", file_path="/refused.py"), result("bad", "no", is_error=True)]
    for n in range(100):
        steps += [call(f"c{n}", "Write", file_path=f"/f{n}" + "x" * 999), result(f"c{n}", "ok")]
    tasks = {f"tasks/{n}.json": line(subject=f"open-{n}" * 99) for n in range(1, 60)}
    tasks["tasks/0.json"] = line(subject="finished", status="completed")
    a = holding(world, talk("request " * 9999, *steps, "answer " * 9999), tasks)
    brief = sessync(a, "show", SESSION, "--format", "brief").stdout
    assert len(brief) < 16_000
    assert all(word in brief for word in ("request", "- /f0", "75 more", "- open-1", "answer a"))
    assert not any(word in brief for word in ("refused", "finished"))
