"""Transcripts as crashes, other systems and other tools leave them, through sync and restore."""

import codecs
import json

import pytest

from sessync.ops.status import read_status
from tests.cases.local_host import ID, append, line, said, tracked, tree, values

# `@` stands for the project where it must be remapped, and `%` where it must not.
SOUND = b'{"type":"system","cwd":"@"}'
SHAPES = {
    "a run of NULs": SOUND + b"\n" + b"\0" * 4096 + b"\n" + SOUND + b"\n",
    "NULs glued to a record": SOUND + b'\n\0\0\0{"cwd":"%"}\n' + SOUND + b"\n",
    "a torn record glued to the next": SOUND + b'\n{"cwd":"%","ty{"cwd":"%"}\n' + SOUND + b"\n",
    "no final newline": SOUND + b"\n" + SOUND,
    "a torn last line": SOUND + b'\n{"cwd":"%","message":{"con',
    "CRLF": SOUND + b"\r\n" + SOUND + b"\r\n",
    "a BOM": codecs.BOM_UTF8 + SOUND + b"\n" + SOUND + b"\n",
    "blank lines and bare values": b'\n[{"cwd":"%"}]\n"%"\nnull\n' + SOUND + b"\n\n",
    "a lone surrogate": b'{"type":"user","uuid":"u","message":{"content":"\\ud83d"},"cwd":"@"}\n',
    "raw U+2028": '{"text":"a\u2028b\u2029c\x85","cwd":"@"}\n'.encode(),
    "invalid UTF-8": b'{"type":"user","uuid":"u","message":{"content":"\xff\xc3"},"cwd":"@"}\n',
    "number spellings": b'{"a":1.0,"b":1234567890123456789012345,"c":1E+2,"d":-0,"cwd":"@"}\n',
    "spaced-out JSON": b' { "type" : "system" ,\t"cwd" :  "@" , "x" : [ 1 , { } ] } \n',
    "escapes": b'{"text":"\\u00e9\\/\\u0041","cwd":"@"}\n',
    "paths in a message": (
        b'{"type":"user","uuid":"u","cwd":"@","message":{"content":'
        b'"${HOME} ~ % \\"cwd\\":\\"%\\""}}\n'
    ),
    "a cwd in a tool's input": (
        b'{"cwd":"@","message":{"content":[{"type":"tool_use","input":{"cwd":"%"}}]}}\n'
        b'{"message":{"content":[{"type":"tool_use","input":{"cwd":"%"}}]}}\n'
    ),
    "what else the model sees": (
        b'{"attachment":{"cwd":"%"},"rendered":["%"],"systemPrompt":"%",'
        b'"toolUseResult":{"filePath":"%/f","cwd":"%"},"cwd":"@"}\n'
    ),
}


def fill(shape, remapped, untouched):
    return shape.replace(b"@", bytes(remapped)).replace(b"%", bytes(untouched))


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_only_the_remapped_values_differ(a, b, shape):
    old, new = a.project(), b.project()
    a.write(old, fill(shape, old, old))
    a.sync()

    b.restore()
    assert b.transcript(ID).read_bytes() == fill(shape, new, old)

    a.wipe()
    a.restore()
    assert a.transcript(ID).read_bytes() == fill(shape, old, old)


def test_a_line_that_was_sent_in_two_halves_is_remapped(a, b):
    whole = said(a.project()) + said(a.project())
    for part in (whole[:-20], whole[-20:]):
        a.write(a.project(), part)
        a.sync()
        b.restore()
    assert b.transcript(ID).read_bytes() == whole.replace(bytes(a.home), bytes(b.home))


@pytest.mark.parametrize(
    "name", ["notes", f"{ID} (conflicted copy)", "Ünï.v2", "agent-orphan", "100%+x", ID.upper()]
)
def test_a_session_is_keyed_by_its_file_name(a, b, name):
    a.write(a.project(), said(a.project(), "odd", sessionId="another"), name)
    a.write(a.project(), said(a.project(), "plain", sessionId="another"), "plain")
    a.sync()

    assert a.listed() == sorted([name, "plain"])
    assert b.restore(name).id == name
    assert values(b.transcript(name), "message") == [{"role": "user", "content": "odd"}]
    assert values(b.transcript(name), "sessionId") == ["another"]


@pytest.mark.parametrize(
    "data", [b"", line(type="summary"), said("relative/dir"), said(7), said(None), said("/a\0b")]
)
def test_without_a_usable_cwd_it_returns_under_the_folder_name_it_had(a, b, data):
    append(a.claude_dir / "projects/-some-folder" / f"{ID}.jsonl", data)
    a.sync()
    b.restore()
    assert tree(b.claude_dir) == {f"projects/-some-folder/{ID}.jsonl": data}


def test_a_session_with_no_cwd_stays_where_it_was_put(a, b):
    a.write(a.project(), line(type="summary"))
    a.sync()
    b.restore(cwd=b.project("chosen"))
    assert not b.restore().changed
    assert b.transcript(ID).parent == b.folder(b.project("chosen"))


def test_a_folder_that_does_not_match_the_cwd(a, b):
    append(a.claude_dir / "projects/renamed" / f"{ID}.jsonl", said(a.project()))
    before = tree(a.claude_dir)
    a.sync()

    b.restore()
    assert b.transcript(ID).parent == b.folder(b.project())
    a.wipe()
    a.restore()
    assert tree(a.claude_dir) == before


def test_a_stale_index_is_neither_copied_nor_trusted(a, b):
    index = {"entries": [{"sessionId": "gone", "projectPath": "/wrong"}], "originalPath": "/wrong"}
    append(a.write(a.project()).with_name("sessions-index.json"), json.dumps(index).encode())
    a.sync()

    assert a.listed() == [ID]
    assert b.restore().cwd == str(b.project())
    assert [path.name for path in b.folder(b.project()).iterdir()] == [f"{ID}.jsonl"]


def test_projects_that_share_a_folder_name_stay_apart(a, b):
    japan, china = a.project("w/日本"), a.project("w/中国")
    assert a.write(japan, session_id="jp").parent == a.write(china, session_id="cn").parent
    append(a.folder(japan) / "memory/MEMORY.md", b"shared\n")
    a.sync()

    assert (a.listed(japan), a.listed(china)) == (["jp"], ["cn"])
    (warning,) = read_status(a.open()).warnings
    assert all(word in warning for word in (str(japan), str(china), "memory"))
    b.overrides["remap"] = ((str(japan), str(b.project("jp"))), (str(china), str(b.project("cn"))))
    b.restore_all()
    for name in ("jp", "cn"):
        assert b.transcript(name).parent == b.folder(b.project(name))
        assert values(b.transcript(name), "cwd") == [str(b.project(name))]


@pytest.mark.parametrize(
    ("cwd", "rule"),
    [
        (r"D:\work\app", r"D:\work"),
        (r"d:\work\app", "D:/Work/"),
        (r"\\wsl$\Ubuntu\home\dev\app", r"\\wsl.localhost\Ubuntu\home\dev"),
        (r"C:\work\app", "/mnt/c/work"),
    ],
)
def test_windows_paths_convert_both_ways(a, b, cwd, rule):
    def edit(path, parent):
        return line(trackingPath=path, backup={"realParentDir": parent})

    a.write(cwd, said(cwd) + said(rf"{cwd}\src") + edit(r"src\x.py", rf"{cwd}\src"))
    a.sync()
    here = b.project("code/app")

    b.restore(rules=[(rule, here.parent)])
    assert b.transcript(ID).parent == b.folder(here)
    assert values(b.transcript(ID), "cwd") == [str(here), f"{here}/src"]
    assert b.transcript(ID).read_bytes().endswith(edit("src/x.py", f"{here}/src"))

    b.write(here, said(here / "docs") + edit("docs/y.md", here / "docs") + tracked(here / "z"))
    b.sync()
    a.restore()
    assert values(a.transcript(ID), "cwd") == [cwd, rf"{cwd}\src", rf"{cwd}\docs"]
    assert values(a.transcript(ID), "trackingPath") == [r"src\x.py", r"docs\y.md", rf"{cwd}\z"]


def test_a_windows_rule_matches_a_session_from_wsl(a, b):
    a.write("/mnt/c/work/app")
    a.sync()
    assert b.restore(rules=[(r"C:\Work", b.home)]).cwd == str(b.home / "app")
