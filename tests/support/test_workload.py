"""The older workload stays like the real sessions that it is fitted to."""

import collections
import json
import re

import pytest
import zstandard

from tests.support.workload import OlderConversation, populate


@pytest.fixture(scope="module")
def transcripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("older")
    sessions = populate(folder, 10, 1_280_000, kind=OlderConversation, spread=1)
    return [session.path(folder).read_bytes() for session in sessions]


def test_its_lines_have_the_length_order_and_entropy_of_real_ones(transcripts):
    size, lines = sum(map(len, transcripts)), b"".join(transcripts).splitlines()
    compressed = sum(len(zstandard.compress(data, 2)) for data in transcripts)

    assert size == pytest.approx(12_800_000, rel=0.05)
    assert size / len(lines) == pytest.approx(3600, rel=0.2)
    assert size / compressed == pytest.approx(7, rel=0.2)
    assert all(0 < n.find(b'"cwd":') < n.find(b'"message":') for n in lines if b'"message":' in n)


def test_its_text_has_the_shares_of_real_text_and_many_words(transcripts):
    texts = collections.defaultdict(list)
    for line in b"".join(transcripts).splitlines():
        content = json.loads(line).get("message", {}).get("content", [])
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            text = block.get("text") or block.get("thinking") or block.get("content")
            texts[block["type"]].append(text or json.dumps(block.get("input")))

    size = sum(map(len, transcripts))
    of_350_mb = {kind: 350 * len("".join(parts).encode()) / size for kind, parts in texts.items()}
    real = {"text": 4.8, "tool_use": 8.8, "thinking": 5.0, "tool_result": 43}
    assert of_350_mb == pytest.approx(real, rel=0.3)
    assert len(set(re.findall(r"\w+", " ".join(texts["text"])))) > 3000
