"""A loopback server that answers like a model provider, from recordings or from a script."""

import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APIS = ("chat", "responses", "anthropic-messages")


@dataclass
class Answer:
    body: object
    """JSON, or the text of an event stream."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    drop: bool = False
    """Close the connection in the middle of the body."""


@dataclass
class Received:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Provider(ThreadingHTTPServer):
    """Gives the answers of `script` in turn. An entry may be a function of the request's body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests = [], []
        self.always = None
        self.compress = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def play(self, *answers):
        self.script[:], self.requests[:] = answers, []

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        request = Received(self.path, {k.lower(): v for k, v in self.headers.items()}, raw)
        self.server.requests.append(request)
        answer = self.server.script.pop(0) if self.server.script else self.server.always
        answer = answer(request.body) if callable(answer) else answer
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        streamed = isinstance(answer.body, str)
        data = (answer.body if streamed else json.dumps(answer.body)).encode()
        headers = {"content-type": "text/event-stream" if streamed else "application/json"}
        if self.server.compress:
            data, headers["content-encoding"] = gzip.compress(data), "gzip"
        self.send_response(answer.status)
        for name, value in (headers | answer.headers).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data) + 100 * answer.drop))
        self.end_headers()
        self.wfile.write(data)
        self.close_connection = answer.drop

    def do_GET(self):
        """Where a client lands that follows a redirect."""
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def recordings(shared):
    """Name, API, interactions and expected figures of every recording of an API that we speak."""
    files = json.loads((shared / "data/expected.json").read_text("utf-8"))["files"]
    for name, entry in files.items():
        if entry["format"] == "http-recording" and entry["figures"]["api"] in APIS:
            yield name, entry["figures"]["api"], interactions(shared, name), entry["figures"]


def interactions(shared, name):
    return json.loads((shared / "data" / name).read_text("utf-8"))["interactions"]


def recorded(interaction):
    response = interaction["response"]
    return Answer(response.get("body_sse", response.get("body")), response["status"])


def events(*payloads):
    named = [f"event: {payload['type']}\n" if "type" in payload else "" for payload in payloads]
    return "".join(f"{n}data: {json.dumps(p)}\n\n" for n, p in zip(named, payloads, strict=True))


def completion(text=None, *calls, finish=None):
    """A synthetic Chat Completions reply. Each call is a name, its arguments and its id."""
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for name, args, id in calls
        ]
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4.1-2025-04-14",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def claude(*blocks, stop="end_turn"):
    """A synthetic Messages reply."""
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": content,
        "stop_reason": stop,
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }
