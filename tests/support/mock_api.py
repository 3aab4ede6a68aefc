"""A scriptable stand-in for the Anthropic Messages API, on loopback.

``rules`` maps a trigger string to a list of replies:

    {"RUN_LS": [{"tool": "Bash", "input": {"command": "ls"}}, {"text": "done"}]}

The newest user prompt containing a trigger selects the list, and the number of assistant
turns since that prompt selects the reply, so the server is stateless and subagents work.
A reply may also have "delay" (seconds), or be an "error" (its message). With no match
the reply is the text "ok".
"""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEFAULT_REPLY = {"text": "ok"}


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def choose_reply(body, rules):
    """Walk back to the newest real prompt (not a tool result) and index into its rule."""
    if not body.get("tools"):  # side requests, such as title generation
        return DEFAULT_REPLY
    step = 0
    for message in reversed(body.get("messages", [])):
        if message["role"] == "assistant":
            step += 1
        elif message["role"] == "user":
            blocks = _blocks(message)
            text = "\n".join(b["text"] for b in blocks if b["type"] == "text")
            hits = [trigger for trigger in rules if trigger in text]
            if hits:
                replies = rules[max(hits, key=text.rfind)]
                return replies[step] if step < len(replies) else DEFAULT_REPLY
            if not any(b["type"] == "tool_result" for b in blocks):
                break
    return DEFAULT_REPLY


def build_message(reply, model):
    if "tool" in reply:
        block = {
            "type": "tool_use",
            "id": "toolu_" + uuid.uuid4().hex[:24],
            "name": reply["tool"],
            "input": reply.get("input", {}),
        }
    else:
        block = {"type": "text", "text": reply["text"]}
    return {
        "id": "msg_" + uuid.uuid4().hex[:24],
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_sequence": None,
        "stop_reason": "tool_use" if "tool" in reply else "end_turn",
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def to_sse(message):
    block = message["content"][0]
    if block["type"] == "tool_use":
        start = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    events = [
        {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "usage": {"output_tokens": 5},
            "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        },
        {"type": "message_stop"},
    ]
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.split("?")[0]
        if path == "/v1/messages":
            self._answer(body)
        elif path == "/v1/messages/count_tokens":
            self._send(200, "application/json", '{"input_tokens": 10}')
        else:
            self.do_GET()

    def _answer(self, body):
        self.server.requests.append(body)
        reply = choose_reply(body, self.server.rules)
        time.sleep(reply.get("delay", 0))
        if "error" in reply:
            error = {"type": "invalid_request_error", "message": reply["error"]}
            self._send(400, "application/json", json.dumps({"type": "error", "error": error}))
            return
        message = build_message(reply, body.get("model", "mock"))
        if body.get("stream"):
            self._send(200, "text/event-stream", to_sse(message))
        else:
            self._send(200, "application/json", json.dumps(message))

    def do_GET(self):
        self._send(404, "application/json", '{"type":"error","error":{"type":"not_found_error"}}')

    def _send(self, status, content_type, text):
        data = text.encode()
        try:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:  # the client was interrupted
            pass

    def log_message(self, *args):
        pass


class MockAPI(ThreadingHTTPServer):
    """Serves from the moment it is made. ``requests`` holds the body of each Messages call."""

    def __init__(self, rules=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.rules = rules or {}
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def turns(self):
        """The requests of conversations, without side requests such as title generation."""
        return [body for body in self.requests if body.get("tools")]

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.close()
