import dataclasses
import gc
import json
import signal
import threading
from datetime import UTC, datetime

import psutil
import pytest

import sessync
from tests.support.workload import Conversation

JOB = """
    import anyio, os, sessync
    from claude_agent_sdk import ClaudeAgentOptions, query

    async def main():
        found = sessync.restore(ref="job-7", cwd=os.getcwd(), if_exists=True)
        options = ClaudeAgentOptions(resume=found.id if found else None)
        async for _ in query(prompt="on-" + os.environ["SESSYNC_HOST"], options=options):
            pass
        print(sessync.flush(ref="job-7").id)

    anyio.run(main)
"""


@pytest.fixture
def talk(scratch_home, tmp_path, monkeypatch):
    monkeypatch.setenv("SESSYNC_STORE", str(tmp_path / "store"))
    talk = Conversation("/srv/app")
    talk.path(scratch_home / ".claude").parent.mkdir(parents=True)
    talk.path(scratch_home / ".claude").write_bytes(talk.exchange("hello"))
    return talk


def test_a_job_resumes_its_refs_session_on_another_host(machines, model):
    ids = [host.sdk(JOB, cwd=host.project(host.name)) for host in (machines("a"), machines("b"))]

    assert ids[0] == ids[1] != "None\n"
    assert "on-a" in json.dumps(model.turns[-1]["messages"])


def test_what_is_flushed_is_listed_and_restored(talk, tmp_path):
    assert sessync.flush() == sessync.Flushed(sent=(talk.id,), id=None, warnings=())
    assert sessync.flush().sent == ()
    assert [(s.id, s.title) for s in sessync.list_sessions(search="HELL")] == [(talk.id, "hello")]
    assert sessync.list_sessions(since=datetime(2099, 1, 1, tzinfo=UTC)) == []
    assert [(hit.id, hit.excerpt) for hit in sessync.search("ELL").hits] == [(talk.id, "hello")]

    other = {"claude_dir": tmp_path / "claude", "remap": {"/srv/app": str(tmp_path)}}
    restored = sessync.restore(id=talk.id[:8], **other)
    assert (restored.id, restored.cwd, restored.changed) == (talk.id, tmp_path, True)
    assert f'"cwd":"{tmp_path}"' in restored.transcript.read_text()
    assert not sessync.restore(latest=True, cwd=tmp_path, **other).changed


@pytest.mark.parametrize("wanted", [{"id": "nope"}, {"ref": "nope"}, {"latest": True}])
def test_a_missing_session_is_an_error_unless_it_is_optional(talk, wanted):
    assert sessync.restore(**wanted, if_exists=True) is None
    with pytest.raises(sessync.NoSuchSessionError):
        sessync.restore(**wanted)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("restore", {}),
        ("restore", {"id": "a", "ref": "b"}),
        ("restore", {"id": " ", "if_exists": True}),
        ("restore", {"ref": "", "if_exists": True}),
        ("restore", {"latest": True, "cwd": ""}),
        ("flush", {"ref": ""}),
        ("flush", {"cwd": "."}),
        ("list_sessions", {"limit": -1}),
        ("list_sessions", {"store": ""}),
    ],
)
def test_bad_arguments_are_usage_errors(talk, name, arguments):
    with pytest.raises(sessync.UsageError):
        getattr(sessync, name)(**arguments)


def test_calls_print_nothing_and_leave_nothing_behind(talk, bucket, monkeypatch, capfd):
    for name, value in bucket.env.items():
        monkeypatch.setenv(name, value)

    def held():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        threads = [t for t in threading.enumerate() if t.name.startswith("sessync")]
        return psutil.Process().num_fds(), threads, handlers

    gc.collect()
    gc.disable()
    try:
        before = held()
        for _ in range(2):
            sessync.flush()
            sessync.list_sessions()
            sessync.restore(id=talk.id)
        after = held()
    finally:
        gc.enable()

    assert after[0] <= before[0]
    assert set(after[1]) <= set(before[1])
    assert after[2] == before[2]
    assert capfd.readouterr() == ("", "")


def test_importing_the_package_loads_neither_the_api_nor_the_sdk(machines):
    script = """
        import sys, sessync
        print(sorted(name for name in sys.modules if name.startswith("sessync")))
        assert all(getattr(sessync, name) for name in sessync.__all__)
        print("claude_agent_sdk" in sys.modules, "botocore" in sys.modules)
    """
    assert machines().sdk(script) == "['sessync', 'sessync.errors']\nFalse False\n"


@pytest.mark.parametrize("name", ["Flushed", "Restored", "SearchHit", "Searched", "SessionInfo"])
def test_results_are_dataclasses(name):
    assert dataclasses.is_dataclass(getattr(sessync, name))
