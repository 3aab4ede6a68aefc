import pytest

from sessync.claude import listings
from sessync.claude.files import ClaudeDir, DirIndex, LocalSession, is_logical_path
from tests.cases.local_host import ID, append, line

SESSION = LocalSession("-app", ID)


@pytest.mark.parametrize(
    "path",
    [
        *("", "settings.json", "/etc/passwd", "session/../../../settings.json", "session//a"),
        *("session/", "tasks/./a", "memory/a\0", "plans/a/b.md", "plans/a.sh", "agents/b.jsonl"),
        *("session/..\\..\\x", "session/a\\..\\..\\x", "session/\\x", "tasks/C:\\x", "memory/C:"),
    ],
)
def test_a_logical_path_cannot_leave_a_session_s_places(path):
    assert not is_logical_path(path)


@pytest.mark.parametrize("path", ["memory/a:b.md", "session/mcp:tool.txt", "memory/a\\b.md"])
def test_a_name_that_only_windows_reads_as_a_path_is_refused_only_there(path, monkeypatch):
    assert is_logical_path(path)
    monkeypatch.setattr("sys.platform", "win32")
    assert not is_logical_path(path)


def test_a_missing_config_dir_is_empty(tmp_path):
    claude = ClaudeDir(tmp_path / "missing")
    assert (claude.folders(), claude.files(SESSION), claude.memory_files("-app")) == ([], {}, None)


def test_an_older_subagent_is_a_session_only_while_its_parent_is_missing(tmp_path):
    claude = ClaudeDir(tmp_path)
    append(claude.path(SESSION, "agents/agent-1.jsonl"), line(sessionId=ID))
    assert claude.sessions_in("-app") == [LocalSession("-app", "agent-1")]

    append(claude.path(SESSION), b"")
    assert claude.sessions_in("-app") == [SESSION]
    for index in (None, DirIndex(claude)):
        assert list(claude.files(SESSION, (), index)) == [
            "transcript.jsonl",
            "agents/agent-1.jsonl",
        ]


def test_a_shared_folder_is_listed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    claude, listed = ClaudeDir(tmp_path), []
    append(claude.path(SESSION), b"")
    todos = append(claude.path(SESSION, "todos/agent-0.json"), b"").parent
    real = listings.names_in
    monkeypatch.setattr(listings, "names_in", lambda path: listed.append(path) or real(path))
    monkeypatch.setattr(listings, "_SETTLED_NS", -(10**10))

    assert claude.files(SESSION) == claude.files(SESSION)
    assert listed.count(str(todos)) == 1

    stamp = todos.stat().st_ctime_ns
    append(claude.path(SESSION, "todos/agent-1.json"), b"")
    while todos.stat().st_ctime_ns == stamp:  # Until the file system's clock ticks.
        todos.touch()
    assert "todos/agent-1.json" in claude.files(SESSION)
