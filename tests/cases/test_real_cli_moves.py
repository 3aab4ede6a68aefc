"""Sessions that the real CLI wrote, moved to another host and resumed by the real CLI."""

import json
import re

from sessync.store.tree import load_tree
from sessync.sync import find as finding
from tests.cases.local_host import REMOTE, append, line, open_host, tree
from tests.support.machine import TOOLS
from tests.support.wait import wait_until

CHECKPOINTS = {"CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING": "true"}
READ_WITH_THE_SDK = """
    import asyncio, json, os, shutil, sys
    import claude_agent_sdk as sdk

    session, here = sys.argv[1], os.getcwd()
    messages = sdk.get_session_messages(session, directory=here)

    async def rewind():
        options = sdk.ClaudeAgentOptions(cwd=here, resume=session, enable_file_checkpointing=True)
        async with sdk.ClaudeSDKClient(options) as client:
            await client.rewind_files(messages[0].uuid)

    print(json.dumps({
        "sessions": [[s.session_id, s.cwd] for s in sdk.list_sessions(directory=here)],
        "messages": [m.message for m in messages],
        "subagents": sdk.list_subagents(session, directory=here),
    }))
    asyncio.run(rewind())
"""


def call(tool, **arguments):
    return {"tool": tool, "input": arguments}


def edit(path, old, new):
    path = str(path)
    return [
        call("Read", file_path=path),
        call("Edit", file_path=path, old_string=old, new_string=new),
    ]


def prompt_of(request):
    """What the API checks thinking blocks against. The cache marks move with every request."""

    def unmarked(fields):
        return {key: value for key, value in fields.items() if key != "cache_control"}

    request = json.loads(json.dumps(request), object_hook=unmarked)
    for message in request["messages"]:
        if isinstance(message["content"], str):  # The CLI expands this to carry a mark.
            message["content"] = [{"type": "text", "text": message["content"]}]
    return request["system"], request["tools"], request["messages"]


def assert_continues(request, earlier):
    (system, tools, messages), expected = prompt_of(request), prompt_of(earlier)
    assert (system, tools, messages[: len(expected[2])]) == expected
    assert len(messages) > len(expected[2])


def last_result(model):
    blocks = [block for message in prompt_of(model.turns[-1])[2] for block in message["content"]]
    return [str(block["content"]) for block in blocks if block["type"] == "tool_result"][-1]


def stored(machine, session):
    return load_tree(finding.resolve(open_host(machine), session).objects)


def test_a_mirrored_session_resumes_elsewhere_as_if_nothing_had_moved(machines, bucket, model):
    a, b = (machines(name, store=bucket, env=CHECKPOINTS) for name in "ab")
    old, new = a.project("src/app"), b.project("work/other")
    (old / "grown.txt").write_text("short\n")
    (old / "same-size.txt").write_text("before\n")
    model.rules["DO_THE_WORK"] = [
        *edit(old / "grown.txt", "short", "much longer"),
        *edit(old / "same-size.txt", "before", "after!"),
        call("Bash", command="seq 1 60000"),
        call(
            "Agent",
            description="Look",
            prompt="Look around",
            subagent_type="general-purpose",
            run_in_background=False,
        ),
        {"text": "All done."},
    ]
    with a.daemon():
        session = a.claude("DO_THE_WORK", *TOOLS, cwd=old)["session_id"]
        last_request = model.turns[-1]
        for name, data in tree(old).items():  # B checks out the work before it restores.
            (new / name).write_bytes(data)

        def has_arrived():
            b.sessync("restore", session, "--cwd", new, "--if-exists")
            counts = [path.read_bytes().count(b"\n") for m in (a, b) for path in m.transcripts()]
            return len(counts) == 2 and counts[0] == counts[1]

        wait_until(has_arrived, 90)

    for how in (("--resume", session), ("--continue",)):
        first = len(model.turns)
        result = b.claude("Go on", *how, *TOOLS, "--no-session-persistence", cwd=new)
        assert result["session_id"] == session
        assert_continues(model.turns[first], last_request)

    (saved,) = re.findall(r'"persistedOutputPath":"(.*?)"', b.transcript(session).read_text())
    assert saved.startswith(str(b.transcript(session).with_suffix("")))
    assert (b.home / saved).read_text().split() == [str(n) for n in range(1, 60001)]

    seen = json.loads(b.sdk(READ_WITH_THE_SDK, session, cwd=new))
    assert seen["sessions"] == [[session, str(new)]]
    assert seen["messages"][0]["content"] == "DO_THE_WORK"
    assert seen["messages"][-1]["content"] == [{"type": "text", "text": "All done."}]
    (agent,) = a.claude_dir.glob("projects/*/*/subagents/*.jsonl")
    assert seen["subagents"] == [agent.stem.removeprefix("agent-")]
    assert tree(new) == {"grown.txt": b"short\n", "same-size.txt": b"before\n"}
    assert tree(old) == {"grown.txt": b"much longer\n", "same-size.txt": b"after!\n"}


def test_entering_a_worktree_leaves_one_session_that_resumes_anywhere(machines, model):
    a, b = machines("a"), machines("b")
    top, clone = a.project("src/app", REMOTE), b.project("work/other", REMOTE)
    tools = ("--allowedTools", "Bash,EnterWorktree")
    model.rules["SAVE"] = [call("Bash", command="seq 1 60000")]
    model.rules["ENTER"] = [call("EnterWorktree", name="wt")]
    model.rules["WHERE"] = [call("Bash", command="pwd")]
    session = a.claude("SAVE", *tools, cwd=top)["session_id"]
    a.sessync("sync")
    first_place = a.transcript(session)
    a.claude("ENTER", "--resume", session, *tools, cwd=top)
    a.sessync("sync")

    assert a.transcript(session) != first_place
    assert [card["id"] for card in json.loads(a.sessync("list", "--json").stdout)] == [session]
    files = tree(a.claude_dir / "projects")
    (branch,) = stored(a, session).conversations
    sent = sum(record.size for node in branch.path for record in node.header.records)
    assert sent == sum(map(len, files.values()))

    b.sessync("restore", "--latest", cwd=clone)
    b.claude("WHERE", "--resume", session, *tools, cwd=clone)
    assert last_result(model) == str(clone)

    for gone in (a.claude_dir, a.home / ".local"):
        gone.rename(a.root / gone.name)
    (restored,) = json.loads(a.sessync("restore", session, "--json").stdout)
    assert tree(a.claude_dir / "projects").keys() == files.keys()
    assert tree(a.claude_dir / "projects") == files
    a.claude("WHERE", "--resume", session, *tools, cwd=restored["cwd"])
    assert last_result(model) == str(top / ".claude/worktrees/wt")


def test_tasks_and_the_plan_move_with_the_session(machines, model):
    a, b = (machines(name, env={"CLAUDE_CODE_ENABLE_TASKS": "true"}) for name in "ab")
    planning = ("--allowedTools", "TaskCreate,TaskList,Write", "--permission-mode", "plan")
    model.rules["ADD_TASK"] = [call("TaskCreate", subject="Feed the otter", description="Fish")]
    session = a.claude("ADD_TASK", *planning, cwd=a.project())["session_id"]
    plan = re.search(r"\.claude/(plans/[\w-]+\.md)", json.dumps(model.turns[-1]))[1]
    model.rules["PLAN"] = [call("Write", file_path=str(a.claude_dir / plan), content="# Otters")]
    a.claude("PLAN", "--resume", session, *planning, cwd=a.project())
    a.sessync("sync")

    b.sessync("restore", session, "--cwd", b.project("other"))
    assert (b.claude_dir / plan).read_text() == "# Otters"
    model.rules["LIST"] = [call("TaskList")]
    b.claude("LIST", "--resume", session, *planning, cwd=b.project("other"))
    assert "Feed the otter" in last_result(model)


def test_a_compaction_that_shortens_the_file_is_a_rewrite_and_no_fork(machines, model):
    a, b = machines("a", env={"CLAUDE_CODE_TRANSCRIPT_LOCAL_GC": "1"}), machines("b")
    session = a.claude("early-words", cwd=a.project())["session_id"]
    # The CLI rewrites only a file of over 5 MB.
    append(a.transcript(session), line(type="queue-operation", content="x" * 100_000) * 60)
    a.claude("later-words", "--resume", session, cwd=a.project())
    a.sessync("sync")
    b.sessync("restore", session, "--cwd", b.project())
    (before,) = stored(a, session).conversations

    a.claude("/compact", "--resume", session, cwd=a.project())
    assert a.transcript(session).stat().st_size < 1_000_000
    a.sessync("sync")
    (result,) = json.loads(b.sessync("restore", session, "--json").stdout)

    assert (result["changed"], result["siblings"]) == (True, [])
    assert len(stored(a, session).conversations) == len(b.transcripts()) == 1
    assert b.transcript(session).stat().st_size < 1_000_000
    assert b.claude("Go on", "--resume", session, cwd=b.project())["session_id"] == session
    assert "continued from a previous conversation" in json.dumps(model.turns[-1]["messages"])
    version = b.sessync("restore", session, "--at", before.tip.id).stdout.strip()
    assert b.transcript(version).stat().st_size > 6_000_000
