"""The files beside a transcript that hold more of its conversation, by their logical paths."""

import re

SAVED = "session/tool-results/"
"""The folder of tools' output that was too long for the transcript."""
_AGENT = re.compile(r"(?:session/subagents|agents)/(?:.*/)?agent-([^/]+)\.jsonl")


def agent_id_of(logical: str) -> str | None:
    """The id of the subagent whose transcript this is."""
    found = _AGENT.fullmatch(logical)
    return found[1] if found else None


def meta_of(agent_transcript: str) -> str:
    return agent_transcript.removesuffix(".jsonl") + ".meta.json"
