import json
import os
import re
import uuid

import pytest

from sessync.claude import entries
from sessync.claude.conversation import Conversation, Extent
from sessync.claude.folders import folder_name
from sessync.claude.outline import Outline
from tests.support.browsing import call, entry, line, result, talk
from tests.support.scenes import heard

REWOUND = talk("a", "b", "c", "d") + entry("user", "again", "m1", "c, better")


@pytest.fixture
def uuids(tmp_path):
    def read(data, extent=Extent.RESUMED):
        (tmp_path / "t").write_bytes(data)
        return " ".join(m.uuid for m in Conversation(Outline(tmp_path / "t"), extent).messages())

    return read


def test_a_rewind_hides_the_turns_that_it_undid(uuids):
    assert uuids(REWOUND) == "m0 m1 again"


def test_the_leaf_that_the_cli_named_wins_and_is_followed_to_its_end(uuids):
    assert uuids(REWOUND + line(type="last-prompt", leafUuid="m2")) == "m0 m1 m2 m3"


def test_parallel_calls_keep_all_their_results(uuids):
    data = talk("go") + b"".join(
        [
            entry("assistant", "c1", "m0", call("1", "Read"), reply="r"),
            entry("assistant", "c2", "c1", call("2", "Read"), reply="r"),
            entry("user", "r2", "c2", result("2", "two")),
            entry("user", "r1", "c1", result("1", "one")),
            entry("assistant", "end", "r1", "done", reply="s"),
        ]
    )
    assert uuids(data) == "m0 c1 c2 r2 r1 end"


def test_a_compaction_starts_the_conversation_anew(uuids):
    boundary = line(type="system", subtype="compact_boundary", uuid="b", logicalParentUuid="m1")
    data = talk("a", "b") + boundary + entry("user", "sum", "b", "so far", isCompactSummary=True)
    assert (uuids(data), uuids(data, Extent.EARLIER)) == ("sum", "m0 m1 sum")


def test_cycles_repeats_and_wrong_types_are_tolerated(uuids):
    loop = entry("user", "x", "y", 7) + entry("assistant", "y", "x", [3, {"type": []}])
    assert uuids(loop + loop + line(type="user", uuid=5, message=[])) == "x y"


def test_a_line_over_the_limit_is_one_bad_line(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "MAX_LINE_BYTES", 200)
    (tmp_path / "t").write_bytes(talk("a", "b" * 999, "c"))
    conversation = Conversation(Outline(tmp_path / "t"))
    assert [message.text for message in conversation.messages()] == ["a", "c"]
    assert conversation.bad_lines.numbers == [2]


def named(name):
    return name and str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def linked(kind, name, parent, **fields):
    return {"type": kind, "uuid": named(name), "parentUuid": named(parent), **fields}


def user(name, parent, **fields):
    return linked("user", name, parent, message={"role": "user", "content": f"W_{name}"}, **fields)


def reply(name, parent, **fields):
    content = [{"type": "text", "text": f"W_{name}"}]
    message = {"role": "assistant", "id": name, "content": content, "usage": {}}
    return linked("assistant", name, parent, message=message, **fields)


def queued(name, parent):
    attachment = {"type": "queued_command", "prompt": [{"type": "text", "text": f"W_{name}"}]}
    return linked("attachment", name, parent, attachment=attachment)


def skill(name, parent):
    skills = [{"name": "triage", "path": "projectSettings:triage", "content": f"W_{name}"}]
    return linked(
        "attachment", name, parent, attachment={"type": "invoked_skills", "skills": skills}
    )


def local(name, parent):
    content = f"<command-name>/W_{name}</command-name>"
    return linked("system", name, parent, subtype="local_command", content=content)


def compacted(last, **metadata):
    fields = {"logicalParentUuid": named(last), "compactMetadata": metadata}
    boundary = linked("system", "B", None, subtype="compact_boundary", **fields)
    return [boundary, user("S", "B", isCompactSummary=True)]


def leaf(name, **fields):
    return {"type": "last-prompt", "leafUuid": named(name), **fields}


def turn(first, second, parent, **fields):
    return [user(first, parent, **fields), reply(second, first, **fields)]


CD = turn("c", "d", "b")
LISTED = {"uuids": [named("c"), named("d")], "anchorUuid": named("S")}
SEGMENT = {"headUuid": named("c"), "tailUuid": named("d"), "anchorUuid": named("S")}
SHAPES = {
    "a teammate's lines": (turn("c", "d", "b", teamName="t"), "abcd"),
    "a sidechain at the end": (turn("c", "d", "b", isSidechain=True), "ab"),
    "a sidechain on the way": ([*turn("c", "d", "b", isSidechain=True), user("e", "d")], "abcde"),
    "a new root": ([user("c", None)], "c"),
    "an added line from the root": ([*CD, user("e", "a", isMeta=True)], "ae"),
    "a local command from the root": ([local("c", None)], "ab"),
    "a local command at the end": ([local("c", "b")], "abc"),
    "a lost parent": (turn("c", "d", "lost"), "abcd"),
    "prompts typed meanwhile": ([queued("c", "b"), reply("d", "c"), queued("e", "d")], "abcde"),
    "two that trail": ([queued("c", "b"), queued("d", "b")], "abcd"),
    "kept by a list": ([*CD, *compacted("d", preservedMessages=LISTED), user("e", "d")], "Scde"),
    "kept by its ends": ([*CD, *compacted("d", preservedSegment=SEGMENT), user("e", "S")], "Scde"),
    "kept, and no more": ([*CD, leaf("d"), *compacted("d", preservedMessages=LISTED)], "Scd"),
    "a skill put back": ([*compacted("b"), user("c", "S"), skill("d", "c")], "Scd"),
    "a compaction of nothing known": ([leaf("b"), *compacted("lost"), user("e", "S")], "Se"),
    "a root beside the named leaf": ([leaf("b"), *turn("c", "d", None)], "ab"),
    "a rewind": ([*CD, leaf("b", explicit=True), leaf("b")], "ab"),
    "a rewind, then more": ([*CD, leaf("b", explicit=True), *turn("e", "f", "b")], "abef"),
    "a rewind to the start": ([leaf(None, explicit=True)], ""),
}
"""What follows the turn ``a``, ``b``, and what CLI 2.1.358 then resumes."""


def write_shape(path, shape):
    lines = [*turn("a", "b", None), *SHAPES[shape][0]]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for second, fields in enumerate(lines):
            common = {"sessionId": path.stem, "timestamp": f"2026-01-01T00:00:{second:02}.000Z"}
            print(json.dumps(fields | common, separators=(",", ":")), file=file)
    return path


def words(conversation):
    texts = [part.text for message in conversation.messages() for part in message.parts]
    return "".join(re.findall(r"W_(\w)", " ".join(texts)))


@pytest.mark.parametrize("shape", SHAPES)
def test_what_is_not_resumed_is_counted_and_can_be_read(tmp_path, shape):
    outline = Outline(write_shape(tmp_path / "t", shape))
    resumed, earlier, everything = (Conversation(outline, extent) for extent in Extent)
    assert words(resumed) == SHAPES[shape][1]
    assert words(everything) == "".join(re.findall(r"W_(\w)", outline.path.read_text()))
    assert len(earlier) + resumed.rewound == len(everything)
    assert words(earlier).startswith("ab") or "S" not in words(resumed)


@pytest.mark.parametrize(
    "shape", SHAPES if os.environ.get("SESSYNC_LONG_TESTS") else ["a teammate's lines"]
)
def test_the_real_cli_resumes_those_shapes_so(machines, model, shape):
    a = machines()
    project, session = a.project(), named("session")
    write_shape(a.claude_dir / "projects" / folder_name(str(project)) / f"{session}.jsonl", shape)
    a.claude("go on", "--resume", session, cwd=project)
    assert "".join(re.findall(r"W_(\w)", heard(model))) == SHAPES[shape][1]
