"""The remapper gives the bytes that the reference gives, on usual lines and on hostile ones."""

import codecs
import json
import os
import random

import pytest

from sessync.remap.lines import Rewriter, same_but_for_paths
from tests.remap import reference
from tests.support.workload import Conversation, OlderConversation

TRANSCRIPT = "transcript.jsonl"
EXAMPLES = max(6000, 100 * int(os.environ.get("SESSYNC_LONG_TESTS") or 0))
LIKELY_INSIDE = {
    "": [
        *["cwd"] * 6,
        *("relocatedCwd", "trackingPath", "backup", "snapshot", "snapshot", "worktreeSession"),
        *("toolUseResult", "toolUseResult", "message", "message", "marked"),
    ],
    "backup": ["realParentDir"],
    "snapshot": ["trackedFileBackups"],
    "trackedFileBackups": ["/old/a", "/old/b", "/new/é/a", "a", ""],
    "worktreeSession": ["originalCwd", "preEnterOriginalCwd", "worktreePath", "extensionRoot"],
    "toolUseResult": ["persistedOutputPath", "cwd", "stdout"],
}
ODD_KEYS = ["cwd", r"x\"cwd", "cwd ", "", "é", r"\u001F", r"\u001f", r"\/old\/a", r"\ud83d"]
STRINGS = [
    *[b'"/old"'] * 6,
    *(b'"/old/a"', b'"/else"', b'""', rb'"\/old\u002fa"', rb'"/old\\"', '"/old/日本"'.encode()),
    *(rb'",\"cwd\":\"/old\"}"', b'"{["', b'"%b"' % (b"x" * 300)),
]
ODD_VALUES = [
    *(rb'"/old/\ud83d"', b'"/old/\xff"', b"null", b"true", b"-0", b"1e999", b"NaN"),
    *(b"01", rb'"\x"', b'"\x01"', b"'a'", b""),
]
DAMAGE = [b"", b'"', b"\\", b"{", b"}", b"[", b"]", b",", b":", b"\r", b"\xff", b'"cwd":"/old",']


class Lines:
    """Each line has its own share of oddities, and many have none."""

    def __init__(self, seed):
        self._rng, self._oddity = random.Random(seed), 0

    def line(self):
        rng = self._rng
        self._oddity = rng.choice([0, 0, 0.02, 0.1])
        text = self._object("", 0)
        if self._is_odd():
            at = rng.randrange(len(text))
            damaged = text[:at] + rng.choice(DAMAGE) + text[at + rng.randrange(2) :]
            text = rng.choice([damaged, text[:at], text[:at] + text, text * 2, b"[%b]" % text])
        start = codecs.BOM_UTF8 if self._is_odd() else self._gap()
        return start + text + self._gap() + rng.choice([b"\n", b"\n", b"\r\n"])

    def _object(self, parent, depth):
        rng = self._rng
        likely = LIKELY_INSIDE.get(parent if depth < 3 else None, ["realParentDir", "cwd"])
        keys = rng.choices(likely, k=rng.randrange(1, 5))
        if not self._is_odd():
            keys = dict.fromkeys(keys)
        members = [
            self._key(key) + self._gap() + b":" + self._gap() + self._value(key, depth + 1)
            for key in keys
        ]
        return b"{" + (b"," + self._gap()).join(members) + self._gap() + b"}"

    def _key(self, key):
        if self._is_odd():
            key = self._rng.choice(ODD_KEYS)
        elif key and self._is_odd():
            at = self._rng.randrange(len(key))
            key = f"{key[:at]}\\u{ord(key[at]):04x}{key[at + 1 :]}"
        return f'"{key}"'.encode()

    def _value(self, key, depth):
        rng = self._rng
        if self._is_odd():
            return rng.choice(ODD_VALUES)
        if depth < 5 and self._is_odd():
            return b"[%b]" % self._object(rng.choice([key, "backup"]), depth + 1)
        is_object = key in LIKELY_INSIDE or key == "message" or key.startswith("/")
        if depth < 5 and rng.random() < (0.9 if is_object else 0.05):
            return self._object(key, depth)
        return rng.choice(STRINGS)

    def _gap(self):
        return self._rng.choice([b" ", b"\t", b"\r"]) if self._is_odd() else b""

    def _is_odd(self):
        return self._rng.random() < self._oddity


def moved(path, role=None):
    return f"/new/é{path[4:]}" if path.startswith("/old") else path


def recording(calls):
    """A restore warns of paths that it is asked about, so the questions must be the same too."""
    return lambda path, role: calls.add((path, role)) or moved(path)


def test_hostile_lines():
    lines, shared, changed = Lines(0), Rewriter(moved), 0
    for _ in range(EXAMPLES):
        line, asked, expected_asked = lines.line(), set(), set()
        expected = reference.Rewriter(recording(expected_asked)).rewrite_by_tokens(line)

        assert Rewriter(recording(asked)).rewrite(TRANSCRIPT, line) == expected, line
        assert asked == expected_asked, line
        assert shared.rewrite(TRANSCRIPT, line) == expected, line
        assert same_but_for_paths(TRANSCRIPT, line, expected), line
        if (released := reference.Rewriter(moved).rewrite(TRANSCRIPT, line)) != expected:
            assert fools_the_shortcut(line), line
            assert same_but_for_paths(TRANSCRIPT, line, released), line
        changed += expected != line
    assert 0.4 < changed / EXAMPLES < 0.9


def fools_the_shortcut(line):
    """The reference's shortcut misses these two, and its search by tokens does not."""
    top_level = [
        key for key, _ in json.loads(line.decode(errors="replace"), object_pairs_hook=list)
    ]
    return top_level.count("cwd") > 1 or ("toolUseResult" in top_level and b"\\u00" in line)


@pytest.mark.parametrize(
    "member",
    [
        b'"cwd":"/old"',
        rb'"toolUseResult":{"persisted\u004futputPath":"/old"}',
        b'"n":' + b"1" * 5000,
    ],
    ids=["a repeated key", "an escaped key", "a number too long for Python"],
)
def test_where_the_reference_depends_on_the_order_of_keys_every_path_is_remapped(member):
    lines = b'{"cwd":"/old",%b,"x":{}}\n{"x":{},%b,"cwd":"/old"}\n' % (member, member)

    assert reference.Rewriter(moved).rewrite(TRANSCRIPT, lines).count(b"/old") == 1
    assert Rewriter(moved).rewrite(TRANSCRIPT, lines) == lines.replace(b"/old", "/new/é".encode())


@pytest.mark.parametrize("kind", [Conversation, OlderConversation])
def test_a_whole_session_with_a_torn_end(kind):
    data = b"".join(kind("/old/app").steps(1_000_000))[:-9]

    expected = reference.Rewriter(moved).rewrite(TRANSCRIPT, data)
    assert Rewriter(moved).rewrite(TRANSCRIPT, data) == expected != data
