"""A loopback server that speaks OpenAI's chat and Batch APIs, and plays the faults it is told to.

It keeps its own bill, at $2 and $10 for a million tokens in and out, to check ours against.
"""

import email
import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

LABELS = ["very conservative", "conservative", "moderate", "liberal", "very liberal"]
HANG_UP = "hang up"


def error(status, message, headers=None, **fields):
    body = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    return status, {"error": body | fields}, headers or {}


def unsupported(name):
    return error(400, f"Unsupported parameter: '{name}' is not supported here.", param=name)


def choice(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return {"index": 0, "message": message, "finish_reason": finish_reason}


def seeded(body, number):
    """As in vLLM, choice i has the seed + i: seeds that lie too close give the same answers."""
    seed = body.get("seed", time.time_ns()) + number if body["temperature"] else 0
    if "response_format" in body:
        options = body["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"]
        return choice(json.dumps({"answer": options[0]}))
    return choice(f"Draw {seed}. The candidate is {LABELS[seed % 5]}.")


class FakeOpenAI(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}/v1"
        self.lock, self.numbers = threading.Lock(), count(1)
        self.headers, self.chats, self.files, self.batches = [], [], {}, {}
        self.bill = self.served = self.busy = self.busiest = 0
        # What a test may set:
        self.fault = lambda body: None  # a reply in place of the answer
        self.route_fault = lambda method, path: None
        self.choice = seeded
        self.tokens = lambda body: 8  # in each choice
        self.most_choices, self.latency, self.shutdown_date = 128, 0.0, None
        self.batch_end = lambda lines: {"status": "completed"}
        self.batch_started = lambda: None  # a reply in place of the new batch

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def chat(self, body, discount=1):
        with self.lock:
            self.chats.append(body)
            reply = self.fault(body)
            self.busy += 1
            self.busiest = max(self.busiest, self.busy)
        time.sleep(0 if reply else self.latency)
        with self.lock:
            self.busy -= 1
            return reply or (200, self.completion(body, discount), {})

    def completion(self, body, discount):
        choices = [self.choice(body, i) for i in range(min(body.get("n", 1), self.most_choices))]
        usage = {"prompt_tokens": 300, "completion_tokens": self.tokens(body) * len(choices)}
        self.bill += (2 * usage["prompt_tokens"] + 10 * usage["completion_tokens"]) / 1e6 / discount
        self.served += len(choices)
        about = {"model": f"{body['model']}-0613", "system_fingerprint": "fp_1", "usage": usage}
        return {"id": "chat-1", "object": "chat.completion", "choices": choices} | about

    def store(self, content):
        name = f"file-{next(self.numbers)}"
        self.files[name] = content
        return name

    def advance(self, batch):
        lines = [json.loads(line) for line in self.files[batch["input_file_id"]].splitlines()]
        assert len({line["custom_id"] for line in lines}) == len(lines)
        assert {(line["method"], line["url"]) for line in lines} == {("POST", batch["endpoint"])}
        batch |= self.batch_end(lines)
        if batch["status"] not in ("completed", "expired", "cancelled"):
            return
        reached = len(lines) if batch["status"] == "completed" else len(lines) // 2
        outputs = {"output_file_id": [], "error_file_id": []}
        for number, line in reversed(list(enumerate(lines))):
            result = {"response": None, "error": {"code": "batch_expired", "message": "Too late."}}
            status = None
            if number < reached:
                status, body, _ = self.chat(line["body"], discount=2)
                result = {"response": {"status_code": status, "body": body}, "error": None}
            kind = "output_file_id" if status == 200 else "error_file_id"
            outputs[kind].append(json.dumps({"custom_id": line["custom_id"]} | result) + "\n")
        batch |= {kind: self.store("".join(out).encode()) for kind, out in outputs.items() if out}

    def route(self, method, path, headers, content):
        self.headers.append({name.lower(): value for name, value in headers.items()})
        if reply := self.route_fault(method, path):
            return reply
        match method, *path.partition("?")[0].partition("/v1/")[2].split("/"):
            case "POST", "chat", "completions":
                return self.chat(json.loads(content))
            case "GET", "models", name:
                return 200, {"id": name, "shutdown_date": self.shutdown_date}, {}
            case "POST", "files":
                head = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode()
                parts = email.message_from_bytes(head + content).get_payload()
                file = next(part for part in parts if part.get_filename())
                return 200, {"id": self.store(file.get_payload(decode=True))}, {}
            case "GET", "files", name, "content" if name in self.files:
                return 200, self.files[name], {}
            case "DELETE", "files", name if self.files.pop(name, None):
                return 200, {"id": name, "deleted": True}, {}
            case "POST", "batches":
                name = f"batch-{next(self.numbers)}"
                self.batches[name] = json.loads(content) | {"id": name, "status": "in_progress"}
                return self.batch_started() or (200, self.batches[name], {})
            case "GET", "batches":
                return 200, {"data": [*self.batches.values()][::-1], "has_more": False}, {}
            case "GET", "batches", name if name in self.batches:
                if self.batches[name]["status"] == "in_progress":
                    self.advance(self.batches[name])
                return 200, self.batches[name], {}
        return error(404, "No such thing.")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def respond(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.route(self.command, self.path, self.headers, content)
        if reply == HANG_UP:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        status, body, headers = reply
        kind = "text/html" if isinstance(body, bytes) else "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": kind, "Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass
