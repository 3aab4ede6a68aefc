"""When the note is due. tests/cli/test_hooks.py shows that the real CLI delivers it."""

import pytest

from sessync.claude.entries import encode
from sessync.claude.folders import folder_name
from sessync.remap.note import note_for


def snapshot(folder):
    return {"attachment": {"type": "prompt_snapshot", "text": f"memory at `{folder}/memory/`"}}


@pytest.fixture
def transcript(tmp_path):
    path = tmp_path / "é/projects" / folder_name(str(tmp_path)) / "id.jsonl"
    (path.parent / "id/tool-results").mkdir(parents=True)
    (path.parent / "id/tool-results/own.txt").touch()
    return path


@pytest.mark.parametrize(
    ("cited", "is_due"),
    [
        ("{here}/id/tool-results/own.txt", False),
        ("{here}/parent-of-a-fork/tool-results/other.txt", False),
        ("/old/projects/x/id/tool-results/own.txt", True),
        ("C:\\old\\projects\\x\\id\\tool-results\\own.txt", True),
    ],
)
def test_only_a_saved_result_that_moved_calls_for_it(transcript, tmp_path, cited, is_due):
    result = {"message": f"saved to: {cited.format(here=transcript.parent)}\n"}
    transcript.write_bytes(encode(snapshot(transcript.parent)) + encode(result))
    assert bool(note_for(transcript, str(tmp_path))) == is_due


def test_it_is_given_again_once_compacting_has_dropped_it(transcript, tmp_path):
    transcript.write_bytes(encode(snapshot("/old/projects/x")))
    note = note_for(transcript, str(tmp_path))
    with transcript.open("ab", buffering=0) as file:
        file.write(encode({"attachment": {"type": "hook_additional_context", "content": [note]}}))
        assert note_for(transcript, str(tmp_path)) is None
        assert note_for(transcript, str(tmp_path), compacted=True)
        file.write(encode({"type": "system", "subtype": "compact_boundary"}))
        assert note_for(transcript, str(tmp_path))
        file.write(encode(snapshot(transcript.parent)))
        assert note_for(transcript, str(tmp_path)) is None


def test_a_note_on_a_branch_that_is_not_loaded_counts_as_unheard(transcript, tmp_path):
    def add(uuid, parent, **fields):
        with transcript.open("ab") as file:
            file.write(encode({"uuid": uuid, "parentUuid": parent, **fields}))

    def told(text):
        return {"type": "hook_additional_context", "content": [text]}

    add("start", None, type="user", **snapshot(transcript.parent))
    add("away", "start", attachment=told("[sessync, move 1] It is on b."))
    add("shared", "away", type="user")
    add("back", "shared", attachment=told(note_for(transcript, str(tmp_path))))
    assert note_for(transcript, str(tmp_path)) is None
    add("elsewhere", "shared", type="user")
    assert note_for(transcript, str(tmp_path)).startswith("[sessync, move 3]")
    add(None, None, type="last-prompt", leafUuid="shared")
    assert note_for(transcript, str(tmp_path)) is None


def test_memory_is_under_the_git_root(transcript, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "sub").mkdir()
    below = transcript.parents[1] / folder_name(str(tmp_path / "sub")) / "id.jsonl"
    below.parent.mkdir()
    below.write_bytes(encode(snapshot("/old/projects/x")))
    assert f"`{transcript.parent}/memory/`" in note_for(below, str(tmp_path / "sub"))


def test_a_plan_is_named_once_it_has_moved_and_again_when_it_returns(transcript, tmp_path):
    def add(**attachment):
        with transcript.open("ab") as file:
            file.write(encode({"attachment": attachment}))

    plan = transcript.parents[2] / "plans/otter.md"
    add(type="plan_mode", planFilePath=str(plan))
    assert note_for(transcript, str(tmp_path)) is None
    away = "[sessync, move 1] This session has moved. Its plan file is now `/b/plans/otter.md`."
    add(type="hook_additional_context", content=[away])
    note = note_for(transcript, str(tmp_path))
    assert f"`{plan}`" in note
    add(type="hook_additional_context", content=[note])
    assert note_for(transcript, str(tmp_path)) is None

    transcript.write_bytes(b"")
    add(type="plan_mode", planFilePath="C:\\old\\plans\\otter.md")
    assert f"`{plan}`" in note_for(transcript, str(tmp_path))
