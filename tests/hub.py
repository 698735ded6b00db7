"""A small Hub on loopback: enough of its HTTP interface for the real client to push and pull."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants, hf_api
from transformers.utils.hub import hf_api as transformers_client

_REPO = r"([\w.-]+/[\w.-]+)"


class Repository:
    def __init__(self, private, files=None):
        self.private, self.commits, self.branches = private, {}, {}
        self.commit(files or {})

    def commit(self, files, branch="main"):
        sha = self.branches[branch] = hashlib.sha1(f"{id(self)}/{len(self.commits)}".encode()).hexdigest()
        self.commits[sha] = files
        return sha

    def resolve(self, revision):
        return self.branches.get(revision or "main", revision)

    def files(self, revision=None):
        return self.commits[self.resolve(revision)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def route(self):
        path, body = unquote(urlsplit(self.path).path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((path, self.headers.get("Authorization")))
        if self.server.failing and self.server.failing[0] in path:
            return self.reply({"error": "Out of order."}, self.server.failing[1])
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or 'me'}/{request['name']}"
            private = request.get("private") or request.get("visibility") == "private"
            self.server.repos.setdefault(name, Repository(bool(private)))
            return self.reply({"url": f"{self.server.url}/{name}"})
        for pattern, answer in (
            (rf"/api/models/{_REPO}/preupload/[^/]+", self.preupload),
            (rf"/api/models/{_REPO}/commit/([^/]+)", self.commit),
            (rf"/api/models/{_REPO}/branch/([^/]+)", self.branch),
            (rf"/api/models/{_REPO}/tree/([^/]+)(/.*)?", self.tree),
            (rf"/api/models/{_REPO}(?:/revision/([^/]+))?", self.info),
            (rf"/{_REPO}/resolve/([^/]+)/(.+)", self.file),
        ):
            if (match := re.fullmatch(pattern, path)) and match[1] in self.server.repos:
                return answer(self.server.repos[match[1]], body, *match.groups())
        return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})

    do_GET = do_HEAD = do_POST = route

    def preupload(self, repo, body, name):
        files = json.loads(body)["files"]
        self.reply({"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]})

    def branch(self, repo, body, name, branch):
        repo.branches.setdefault(branch, repo.resolve("main"))
        self.reply({})

    def commit(self, repo, body, name, branch):
        self.server.before_commit()
        files = dict(repo.files(branch))
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "header" and line["value"].get("parentCommit") not in (None, repo.resolve(branch)):
                return self.reply({"error": "A commit has happened since."}, 412)
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        sha = repo.commit(files, branch)
        return self.reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{name}/commit/{sha}"})

    def tree(self, repo, body, name, revision, folder):
        files = {} if folder else repo.files(revision)
        self.reply([{"type": "file", "path": p, "size": len(d), "oid": _oid(d)} for p, d in files.items()])

    def info(self, repo, body, name, revision):
        siblings = [{"rfilename": path} for path in repo.files(revision)]
        self.reply({"id": name, "sha": repo.resolve(revision), "private": repo.private, "siblings": siblings})

    def file(self, repo, body, name, revision, path):
        data, headers = repo.files(revision).get(path), {"X-Repo-Commit": repo.resolve(revision)}
        if data is None:
            return self.reply({}, 404, {**headers, "X-Error-Code": "EntryNotFound"})
        return self.reply(data, 200, {**headers, "ETag": f'"{_oid(data)}"'})


def _oid(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@contextmanager
def local_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        server.requests, server.before_commit = [], lambda: None
        server.failing = None  # a part of a path, and the status to answer it with
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def point_client_at(hub, home, patch):
    """The client reads its environment on import, which is long past in this process."""
    hub.cache = home / "hub"
    clients = hf_api.api, transformers_client()
    settings = {
        "ENDPOINT": hub.url,
        "HF_HUB_CACHE": str(hub.cache),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }
    settings["HUGGINGFACE_CO_URL_TEMPLATE"] = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in settings.items():
        patch.setattr(constants, name, value)
    for client in clients:
        patch.setattr(client, "endpoint", hub.url)
    for name, value in client_environment(hub, home).items():
        patch.setenv(name, value)


def client_environment(hub, home):
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN": "hf_test",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
    }
