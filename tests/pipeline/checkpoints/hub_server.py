"""A stand-in for the Hugging Face hub on a loopback port, for the real client to talk to."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

REPOSITORY = "owner/model"


def _digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub:
    """One repository. `revisions` has each branch's files, and `downloads` those that it sent."""

    def __init__(self):
        self.revisions = {}
        self.authors = {}
        self.downloads = []
        self.is_gated = False

    def open_pull_request(self, author, files):
        number = len(self.authors) + 1
        self.authors[number] = author
        self.revisions[f"refs/pr/{number}"] = self.revisions["main"] | files

    def answer(self, method, path):
        """Returns a status, headers and a body."""
        api = re.fullmatch(rf"/api/models/{REPOSITORY}(?:/(\w+)(?:/([^/]+))?)?", path)
        file = re.fullmatch(rf"/{REPOSITORY}/(resolve)/([^/]+)/(.+)", path)
        if not (match := api or file):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if match[1] == "discussions":
            # It ignores the filter by author, so that the client's own check is what is tested.
            requests = [self._pull_request(number) for number in self.authors]
            return self._json({"discussions": requests, "count": len(requests), "start": 0})
        commits = {name: _digest(repr(files).encode()) for name, files in self.revisions.items()}
        wanted = urllib.parse.unquote(match[2] or "main")
        name = next((name for name in commits if wanted in (name, commits[name])), None)
        if name is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.revisions[name]
        if match[1] == "tree":
            return self._json(
                [
                    {"type": "file", "path": path, "size": len(content), "oid": _digest(content)}
                    for path, content in files.items()
                ]
            )
        if api:
            siblings = [{"rfilename": path} for path in files]
            return self._json({"id": REPOSITORY, "sha": commits[name], "siblings": siblings})
        if self.is_gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if method == "GET":
            self.downloads.append(file[3])
        content = files[file[3]]
        return 200, {"X-Repo-Commit": commits[name], "ETag": f'"{_digest(content)}"'}, content

    def _pull_request(self, number):
        return {
            "num": number,
            "title": "Adding `safetensors` variant of this model",
            "author": {"name": self.authors[number]},
            "createdAt": "2024-01-01T00:00:00.000Z",
            "status": "open",
            "repo": {"name": REPOSITORY, "type": "model"},
            "isPullRequest": True,
        }

    def _json(self, value):
        return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


@contextlib.contextmanager
def serve(hub):
    """Yields the address at which the hub answers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = hub.answer(self.command, self.path.partition("?")[0])
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
