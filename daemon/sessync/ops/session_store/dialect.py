"""What differs between the SDKs: how a directory is keyed, and how a session is summed up.

The Python adapter brings its SDK's own functions. The daemon has no SDK, so it uses these, which
follow the TypeScript one.
"""

import os
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import msgspec

from sessync.claude import entries
from sessync.claude.folders import folder_name

Entry = dict[str, Any]
SdkSummary = dict[str, Any]
"""The ``data`` of the SDK's summary, with its fields named as in Python."""

_LAST_WINS = {
    "customTitle": "custom_title",
    "aiTitle": "ai_title",
    "lastPrompt": "last_prompt",
    "summary": "summary_hint",
    "gitBranch": "git_branch",
}
_PROMPT_CHARS = 200
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>")
_SHELL = re.compile(r"<bash-input>(.*)</bash-input>")
_PASTE_TAG = re.compile(
    r'\n{0,2}<pasted_content id="\w{4}">\n|\n</pasted_content id="\w{4}">\n{0,2}'
)
_NO_PROMPT = re.compile(r"<[a-z][\w-]*[\s>]|\[Request interrupted by user[^\]]*\]")


class Dialect(msgspec.Struct, frozen=True):
    key_for: Callable[[str], str]
    """A directory's project key."""
    fold: Callable[[SdkSummary, list[Entry]], SdkSummary]
    """A summary as it is after some more entries. The first is empty."""


def with_camel_case(summary: SdkSummary) -> SdkSummary:
    """With its fields named as in TypeScript."""
    return {re.sub("_(.)", lambda m: m[1].upper(), name): value for name, value in summary.items()}


def _key_for(directory: str) -> str:
    return folder_name(unicodedata.normalize("NFC", os.path.realpath(directory)))


def _fold(before: SdkSummary, more: list[Entry]) -> SdkSummary:
    summary = dict(before)
    for entry in more:
        texts = {name: value for name, value in entry.items() if isinstance(value, str)}
        summary.setdefault("is_sidechain", entry.get("isSidechain") is True)
        if (moment := entries.Entry(timestamp=texts.get("timestamp")).time_ms) is not None:
            summary.setdefault("created_at", moment)
        if texts.get("cwd"):
            summary.setdefault("cwd", texts["cwd"])
        if not summary.get("first_prompt_locked"):
            _seek_first_prompt(summary, entry)
        summary |= {own: texts[name] for name, own in _LAST_WINS.items() if name in texts}
        if texts.get("type") == "tag":
            summary.pop("tag", None)
            summary |= {"tag": texts["tag"]} if texts.get("tag") else {}
        if texts.get("type") == "relocated" and texts.get("relocatedCwd"):
            summary["cwd"] = texts["relocatedCwd"]
    return summary


def _seek_first_prompt(summary: SdkSummary, entry: Entry) -> None:
    for typed in _typed_texts(entry):
        text = _PASTE_TAG.sub("", typed).replace("\n", " ").strip()
        if command := _COMMAND.search(text):
            summary |= {"command_fallback": summary.get("command_fallback") or command[1]}
        elif shell := _SHELL.match(text):
            summary |= {"first_prompt": f"! {shell[1].strip()}", "first_prompt_locked": True}
            return
        elif text and not _NO_PROMPT.match(text):
            is_long = len(text) > _PROMPT_CHARS
            prompt = f"{text[:_PROMPT_CHARS].strip()}…" if is_long else text
            summary |= {"first_prompt": prompt, "first_prompt_locked": True}
            return


def _typed_texts(entry: Entry) -> list[str]:
    message = entry.get("message")
    is_generated = entry.get("isMeta") is True or entry.get("isCompactSummary") is True
    if entry.get("type") != "user" or is_generated or not isinstance(message, dict):
        return []
    if not isinstance(content := message.get("content"), list):
        return [content] if isinstance(content, str) else []
    blocks = [block for block in content if isinstance(block, dict)]
    if any(block.get("type") == "tool_result" for block in blocks):
        return []
    texts = (block.get("text") for block in blocks if block.get("type") == "text")
    return [text for text in texts if isinstance(text, str)]


TYPESCRIPT = Dialect(_key_for, _fold)
