"""Seeded synthetic Claude Code transcripts that compress about as real ones do.

``Conversation`` writes the lines of CLI 2.1.358, and ``OlderConversation`` those of earlier ones.
Text is cut from the Python standard library's source; thinking signatures are random.
"""

import base64
import functools
import json
import math
import random
import re
import statistics
import sysconfig
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from tests.support.words import Words

_ToolCall = tuple[str, dict, str, dict, list[dict]]
"""The tool's name, its input, its result, the ``toolUseResult`` and each progress line's data."""


@functools.cache
def _source_text() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(f.read_text("utf-8", "replace") for f in files)


class Conversation:
    """Yields the lines of one session. Change ``cwd`` to continue it on another host.

    It begins at ``start``, in epoch seconds, or else at a time in 2026 that the seed gives.
    """

    def __init__(self, cwd: str, seed: int = 0, start: float | None = None) -> None:
        self.cwd, self._rng = cwd, random.Random(seed)
        self.id = self._uuid()
        self._parent: str | None = None
        self._clock = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=seed)
        if start is not None:
            self._clock = datetime.fromtimestamp(start, UTC)

    def path(self, config_dir: Path) -> Path:
        """Right for short ASCII working directories only."""
        return config_dir / "projects" / re.sub("[^A-Za-z0-9]", "-", self.cwd) / f"{self.id}.jsonl"

    def exchange(self, prompt: str, answer: str = "ok") -> bytes:
        reply = self._assistant([{"type": "text", "text": answer}])
        question = self._entry("user", {"role": "user", "content": prompt})
        return question + self._entry("assistant", reply)

    def tool_step(self) -> bytes:
        """One tool call and its result: about 10 KB on average, with a long tail."""
        rng = self._rng
        call = f"toolu_{self._uuid()[:24]}"
        file = f"{self.cwd}/src/m{rng.randrange(99)}.py"
        signature = base64.b64encode(rng.randbytes(rng.randrange(200, 900))).decode()
        thought = {"type": "thinking", "thinking": self._text(300), "signature": signature}
        use = {"type": "tool_use", "id": call, "name": "Read", "input": {"file_path": file}}
        output = self._text(int(rng.lognormvariate(7.5, 1.2)))
        result = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call, "content": output}],
        }
        detail = {"type": "text", "file": {"filePath": file, "content": output}}
        request = self._entry("assistant", self._assistant([thought, use]))
        return request + self._entry("user", result, toolUseResult=detail)

    def steps(self, size: int) -> list[bytes]:
        """An opening exchange, then tool steps until ``size`` bytes are reached."""
        steps = [self.exchange(f"Work on task {self.id[:8]}")]
        while (size := size - len(steps[-1])) > 0:
            steps.append(self.tool_step())
        return steps

    def _assistant(self, content: list[dict]) -> dict:
        usage = {
            "input_tokens": self._rng.randrange(9999),
            "output_tokens": self._rng.randrange(999),
        }
        return {
            "id": f"msg_{self._uuid()[:24]}",
            "type": "message",
            "role": "assistant",
            "model": "synthetic",
            "content": content,
            "stop_reason": "end_turn",
            "usage": usage,
        }

    def _entry(self, kind: str, message: dict, **extra: object) -> bytes:
        self._clock += timedelta(seconds=1)
        parent, self._parent = self._parent, self._uuid()
        entry = {
            "parentUuid": parent,
            "isSidechain": False,
            "type": kind,
            "message": message,
            "uuid": self._parent,
            "timestamp": self._timestamp(),
            **extra,
            "userType": "external",
            "entrypoint": "cli",
            "cwd": self.cwd,
            "sessionId": self.id,
            "version": "2.1.358",
            "gitBranch": "main",
        }
        return json.dumps(entry, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"

    def _timestamp(self) -> str:
        return self._clock.strftime("%Y-%m-%dT%H:%M:%S.000Z")

    def _text(self, length: int) -> str:
        start = self._rng.randrange(len(_source_text()) - length)
        return _source_text()[start : start + length]

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128), version=4))


class OlderConversation(Conversation):
    """A session of CLI 2.0.76 to 2.1.41, which put ``cwd`` before ``message``.

    It is fitted to 273 public sessions of 350 MB. Lines average 3.6 kB, and zstd shrinks them about
    seven times. Of the bytes, 1.4% are what people and the model said, 1.4% thinking, 2.5% tools'
    input and 12% tools' results. The rest is what only the CLI reads: envelopes, ``toolUseResult``
    with whole files in it, progress lines and snapshots for rewind.
    """

    def __init__(self, cwd: str, seed: int = 0, start: float | None = None) -> None:
        super().__init__(cwd, seed, start)
        self._words = Words(self._rng)
        self._slug = "-".join(self._words.name() for _ in range(3))
        self._files: dict[str, list[str]] = {}
        self._backups: dict[str, dict] = {}

    def tool_step(self) -> bytes:
        """One tool call and all that comes with it: about 17 KB on average, with a long tail."""
        rng, call = self._rng, f"toolu_{self._token(18)}"
        lines = [self._new_turn()] if rng.random() < 0.08 else []
        tools = (self._read, self._edit, self._bash, self._grep, self._task)
        (tool,) = rng.choices(tools, (31, 24, 30, 13, 2))
        name, arguments, output, detail, progress = tool()
        blocks = [{"type": "tool_use", "id": call, "name": name, "input": arguments}]
        if rng.random() < 0.45:
            blocks.insert(0, {"type": "text", "text": self._words.prose(self._length(300))})
        if rng.random() < 0.5:
            thought = self._words.prose(self._length(440))
            signature = self._token(150 + len(thought))
            blocks.insert(0, {"type": "thinking", "thinking": thought, "signature": signature})
        reply = self._assistant([])
        lines += [self._entry("assistant", reply | {"content": [block]}) for block in blocks]
        lines += [self._entry("progress", None, data=data, toolUseID=call) for data in progress]
        lines.append(self._entry("user", self._result(call, output), toolUseResult=detail))
        if name == "Edit":
            lines.append(self._snapshot())
        return b"".join(lines)

    def _new_turn(self) -> bytes:
        answer = self._assistant([{"type": "text", "text": self._words.prose(self._length(750))}])
        prompt = {"role": "user", "content": self._words.prose(self._length(300))}
        return self._entry("assistant", answer) + self._snapshot() + self._entry("user", prompt)

    def _read(self) -> _ToolCall:
        path, lines = self._file()
        count = self._length(160)
        start = self._rng.randrange(max(1, len(lines) - count))
        part = lines[start : start + count]
        output = "\n".join([f"{number:6}→{line}" for number, line in enumerate(part, start + 1)])
        file = {"filePath": path, "content": "\n".join(part), "numLines": len(part)}
        file |= {"startLine": start + 1, "totalLines": len(lines)}
        return "Read", {"file_path": path}, output, {"type": "text", "file": file}, []

    def _edit(self) -> _ToolCall:
        path, lines = self._file()
        original, start = "\n".join(lines), self._rng.randrange(len(lines))
        old = lines[start : start + self._length(14)]
        new = old[::2] + self._words.code(self._length(550)).splitlines()
        lines[start : start + len(old)] = new
        before, after = "\n".join(old), "\n".join(new)
        hunk = {"oldStart": start, "oldLines": len(old), "newStart": start, "newLines": len(new)}
        hunk["lines"] = [f"-{line}" for line in old] + [f"+{line}" for line in new]
        detail = {"filePath": path, "oldString": before, "newString": after}
        detail |= {"originalFile": original, "structuredPatch": [hunk], "userModified": False}
        backup = {"backupFileName": f"{self._rng.getrandbits(64):016x}@v1", "version": 1}
        relative = path.removeprefix(f"{self.cwd}/")
        self._backups[relative] = backup | {"backupTime": self._timestamp()}
        arguments = {"file_path": path, "old_string": before, "new_string": after}
        return "Edit", arguments, f"The file {path} has been updated successfully.", detail, []

    def _bash(self) -> _ToolCall:
        words = self._words
        command = f'cd {self.cwd} && pytest -k "{words.name()}" tests/{words.name()} 2>&1 | tail'
        output = words.log(self._length(14), self.cwd)
        detail = {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
        so_far = [output[: len(output) * n // 5] for n in range(1, self._rng.randrange(1, 7))]
        progress = [
            {"type": "bash_progress", "output": text[-300:], "fullOutput": text} for text in so_far
        ]
        arguments = {"command": command, "description": words.prose(40)}
        return "Bash", arguments, output, detail, progress

    def _grep(self) -> _ToolCall:
        found = [f"{self.cwd}/{self._words.path()}" for _ in range(self._length(9))]
        detail = {"mode": "files_with_matches", "filenames": found, "numFiles": len(found)}
        arguments = {"pattern": rf"\b{self._words.name()}\(", "path": self.cwd}
        return "Grep", arguments, "\n".join(found), detail, []

    def _task(self) -> _ToolCall:
        """Each of a subagent's steps is a progress line, which repeats all the steps before it."""
        prompt, report = self._words.prose(self._length(900)), self._words.prose(self._length(2500))
        agent = {"type": "agent_progress", "prompt": prompt, "agentId": self._uuid()[:7]}
        messages, progress = [], []
        for _ in range(self._rng.randrange(2, 9)):
            call, tool = f"toolu_{self._token(18)}", self._rng.choice([self._read, self._grep])
            name, arguments, output, _, _ = tool()
            use = self._assistant(
                [{"type": "tool_use", "id": call, "name": name, "input": arguments}]
            )
            for message in (use, self._result(call, output)):
                last = {"type": message["role"], "message": message, "uuid": self._uuid()}
                messages = [*messages, last | {"timestamp": self._timestamp()}]
                progress.append({"message": messages[-1], "normalizedMessages": messages, **agent})
        detail = {"status": "completed", "prompt": prompt, "content": [{"text": report}]}
        return "Task", {"prompt": prompt, "subagent_type": "Explore"}, report, detail, progress

    def _file(self) -> tuple[str, list[str]]:
        """A file's path and its lines. Most calls go back to one that the session has seen."""
        if not self._files or self._rng.random() < 0.3:
            name = self._words.path()
            self._files[name] = self._words.code(200 + self._length(15_500)).splitlines()
        else:
            name = self._rng.choice(list(self._files)[-8:])
        return f"{self.cwd}/{name}", self._files[name]

    def _snapshot(self) -> bytes:
        recent = dict(list(self._backups.items())[-40:])
        snapshot = {"messageId": self._parent, "trackedFileBackups": recent}
        entry = {"type": "file-history-snapshot", "messageId": self._parent, "snapshot": snapshot}
        return msgspec.json.encode(entry) + b"\n"

    def _result(self, call: str, output: str) -> dict:
        block = {"tool_use_id": call, "type": "tool_result", "content": output}
        return {"role": "user", "content": [block]}

    def _assistant(self, content: list[dict]) -> dict:
        message = super()._assistant(content)
        cached = self._rng.randrange(9999)
        message["usage"] |= {
            "cache_creation_input_tokens": cached,
            "cache_read_input_tokens": self._rng.randrange(99_999),
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": cached},
            "service_tier": "standard",
        }
        is_answer = [block["type"] for block in content] == ["text"]
        return message if is_answer else message | {"stop_reason": None}

    def _entry(self, kind: str, message: dict | None, **extra: object) -> bytes:
        self._clock += timedelta(seconds=1)
        parent, self._parent = self._parent, self._uuid()
        entry = {
            "parentUuid": parent,
            "isSidechain": False,
            "userType": "external",
            "cwd": self.cwd,
            "sessionId": self.id,
            "version": "2.1.41",
            "gitBranch": "main",
            "slug": self._slug,
            "type": kind,
            **({"message": message} if message else {}),
            "uuid": self._parent,
            "timestamp": self._timestamp(),
            **extra,
        }
        return msgspec.json.encode(entry) + b"\n"

    def _length(self, mean: int) -> int:
        """A log-normal length of at least 1, and at most 20 times the mean."""
        return 1 + int(mean * min(20, self._rng.lognormvariate(-0.5, 1)))

    def _token(self, size: int) -> str:
        return base64.urlsafe_b64encode(self._rng.randbytes(size)).decode()


def populate(
    config_dir: Path,
    sessions: int,
    size: int,
    root: str = "/home/dev/src",
    *,
    kind: type[Conversation] = Conversation,
    spread: float = 0,
    start: float | None = None,
) -> list[Conversation]:
    """Write ``sessions`` transcripts of ``size`` bytes on average, spread over ten projects.

    ``spread`` is the standard deviation of the sizes' logarithms. At 1, the largest of a hundred
    sessions is eight times the average.
    """
    normal = statistics.NormalDist()
    weights = [math.exp(spread * normal.inv_cdf((n + 0.5) / sessions)) for n in range(sessions)]
    random.Random(0).shuffle(weights)
    bytes_per_weight = size * sessions / (sum(weights) or 1)
    conversations = [kind(f"{root}/app{seed % 10}", seed, start) for seed in range(sessions)]
    for conversation, weight in zip(conversations, weights, strict=True):
        path = conversation.path(config_dir)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(conversation.steps(round(weight * bytes_per_weight))))
    return conversations
