"""Running `retrieval-cls serve` on loopback."""

import csv
import io
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from importlib import metadata

import httpx2
from fastapi.testclient import TestClient
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hf_retrieval_cls.server.app import new_app
from hf_retrieval_cls.server.settings import Settings
from tests.support import ROOT

# None in `sys.modules` would not do: compiled code, such as pyarrow's, takes that for the module.
_HIDING = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {blocked} else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


def client_of(folder, **settings):
    return TestClient(new_app(Settings(str(folder), **settings)), base_url="http://localhost")


def eventually(check):
    """What `check` gives once that is true."""
    deadline = time.monotonic() + 180
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def tickets(client, reviewer="ann", **query):
    eventually(lambda: client.get("/inbox").json()["is_ready"])
    return client.get("/inbox/tickets", params={"reviewer": reviewer, **query}).json()["tickets"]


def inbox_texts(client):
    """The texts of the inbox, from its download."""
    eventually(lambda: client.get("/inbox").json()["is_ready"])
    rows = csv.DictReader(io.StringIO(client.get("/inbox/table.csv").content.decode("utf-8-sig")))
    return [row["text"] for row in rows if row["text"]]


class Server(httpx2.Client):
    def __init__(self, process, port, log):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
        self.process, self.port, self.url, self._log = process, port, f"http://127.0.0.1:{port}", log

    def output(self):
        self._log.seek(0)
        return self._log.read().decode()

    def is_up(self):
        assert self.process.poll() is None, self.output()
        with suppress(httpx2.TransportError):
            return self.get("/health").is_success

    def label(self, text):
        return self.post("/predict", json={"texts": [text]}).json()["predictions"][0]["label"]

    def wait_for_inbox(self):
        eventually(lambda: self.get("/inbox").json()["is_ready"])

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def running(model, *flags, env=None, port=None):
    with socket.create_server(("127.0.0.1", port or 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable, "-m", "hf_retrieval_cls", "serve", *map(str, (model, "--port", port, *flags))]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("a+b") as log:
        env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), "TMPDIR": scratch, **(env or {})}
        process = subprocess.Popen(words, env=env, stdout=log, stderr=log, start_new_session=True)
        with Server(process, port, log) as server:
            try:
                eventually(server.is_up)
                yield server
            finally:
                server.kill()


def only_requirements(exported, folder):
    """An environment in which Python can import no package but the folder's requirements and theirs."""
    waiting = [line for line in (exported / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    allowed = {"hf-retrieval-cls"}
    while waiting:
        wanted = Requirement(waiting.pop())
        name = canonicalize_name(wanted.name)
        if name not in allowed and (wanted.marker is None or wanted.marker.evaluate({"extra": ""})):
            assert wanted.specifier.contains(metadata.version(name))
            allowed.add(name)
            waiting += metadata.requires(name) or []
    owners = metadata.packages_distributions()
    blocked = [module for module, own in owners.items() if allowed.isdisjoint(map(canonicalize_name, own))]
    blocked = sorted(set(blocked) - sys.stdlib_module_names)
    (folder / "sitecustomize.py").write_text(_HIDING.format(blocked=blocked))
    return {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
