"""As much of the Hugging Face Hub as a download needs, on loopback."""

import json
import re
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.main, self.others, self.sent = {}, {}, {}, []

    def push(self, repo, files):
        commit = sha1(repr((repo, files)).encode()).hexdigest()
        self.commits[commit], self.main[repo] = files, commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if path in hub.others:
            return self.reply(hub.others[path])
        parts = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not parts or parts[1] not in hub.main:
            return self.reply(b"", 404, {"X-Error-Code": "RepoNotFound"})
        repo, kind, revision, name = parts.groups()
        commit = hub.main[repo] if revision in (None, "main") else revision
        if not (files := hub.commits.get(commit)):
            return self.reply(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        hashes = {name: sha1(body).hexdigest() for name, body in files.items()}
        if kind == "resolve":
            hub.sent += [f"{repo}/{name}"] * (self.command == "GET")
            return self.reply(files[name], 200, {"X-Repo-Commit": commit, "ETag": hashes[name]})
        tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": hashes[n]} for n in files]
        info = {"id": repo, "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        return self.reply(json.dumps(tree if kind == "tree" else info).encode())

    do_HEAD = do_GET

    def reply(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
