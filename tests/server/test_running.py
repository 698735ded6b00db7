"""The server as its own process: other people's clients, several workers, and signals."""

import itertools
import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest
from huggingface_hub import InferenceClient

from hf_retrieval_cls import load
from hf_retrieval_cls.storage.atomic import folder_lock
from tests.serving import eventually, running
from tests.support import run_python, toy_rows, write_lines


def test_the_hub_s_client_works_unchanged(exported):
    expected = load(exported).predict("soup today")[0]
    with running(exported, env={"RETRIEVAL_CLS_TOKEN": "secret"}) as server:
        client = InferenceClient(server.url, token="secret")
        assert {one.label: one.score for one in client.text_classification("soup today")} == expected.scores
        assert [one.label for one in client.text_classification("soup today", top_k=1)] == [expected.label]


def test_schemathesis_finds_no_server_error(exported, tmp_path):
    with running(exported, "--inbox", write_lines(tmp_path / "inbox.jsonl", toy_rows(seed=3))) as server:
        server.wait_for_inbox()
        options = ["--checks", "not_a_server_error", "--max-examples", "15", "--seed", "0"]
        options += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
        code = "from schemathesis.cli import schemathesis; schemathesis()"
        result = run_python("-c", code, "run", f"{server.url}/openapi.json", *options, cwd=tmp_path, check=False)
        assert result.returncode == 0 and "Traceback" not in server.output(), result.stdout + server.output()


def test_workers_and_commands_see_each_other_s_edits_and_share_their_metrics(exported, command):
    with running(exported, "--workers", 2) as server:
        eventually(lambda: server.output().count("startup complete") == 2)
        server.headers["Connection"] = "close"
        command("memory", "add", exported, "--text", "piano song", "--label", "music")
        for number in range(10):
            assert server.post("/examples", json={"texts": [f"drum {number}"], "labels": ["music"]}).is_success
            assert server.get("/examples").json()["total"] == len(load(exported).examples()) == 14 + number
        assert 'count{route="POST /examples",status="200"} 10.0' in server.get("/metrics").text
        command("memory", "add", exported, "--text", "band", "--label", "art")
        eventually(lambda: all(server.label("band") == "art" for _ in range(10)))
        server.get("/examples?search=piano")
        assert not any(word in server.output() for word in ("piano", "drum"))


def test_the_log_has_each_edit_and_swap_and_none_of_their_texts(exported, command):
    copy = load(exported)  # of the same origin, with more edits and other ones
    for word in ("drum", "band", "song"):
        copy.add_examples(word, "art")
    copy.save_pretrained(other := exported.with_name("other"))
    with running(exported) as server:
        body = {"texts": ["piano song"], "labels": ["music"], "ids": ["ann@example.com"]}
        answer = server.post("/examples", json=body, headers={"X-Editor": "Ann%0AINFO: x"})
        assert 'Edit 1 by "Ann INFO: x": "Added 1 example: music"' in server.output()
        assert f"Serving version {answer.headers['X-Model-Version']}." in server.output()
        command("memory", "remove", exported, "ann@example.com")
        eventually(lambda: '"Removed 1 example: music"' in server.output())
        exported.rename(exported.with_name("earlier"))
        other.rename(exported)
        eventually(lambda: "Loaded another model from the folder." in server.output())
        assert server.output().count("Edit ") == 2 and not any(word in server.output() for word in ("piano", "ann@"))


def test_a_waiting_edit_stalls_no_prediction_and_sigterm_lets_it_finish(exported):
    with running(exported) as server, ThreadPoolExecutor() as threads:
        with folder_lock(exported):
            body, connection = b'{"label": "sport"}', socket.create_connection(("127.0.0.1", server.port))
            head = "PATCH /examples/0 HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            edit = threads.submit(connection.recv, 100)
            assert server.label("soup tea") and not edit.done()
            server.process.terminate()
            eventually(lambda: "Waiting for connections" in server.output())
        assert edit.result().startswith(b"HTTP/1.1 200")
        connection.close()
        server.process.wait(60)
    assert load(exported).examples()[0]["label"] == "sport"


def test_kills_under_load_lose_no_acknowledged_edit(exported):
    generator, numbers, acknowledged = random.Random(0), itertools.count(), []

    def work(server, edits):
        with suppress(httpx2.TransportError):
            while True:
                text = f"piano {next(numbers)}"
                body = {"texts": [text], "labels": ["music"]} if edits else {"texts": [text]}
                server.post("/examples" if edits else "/predict", json=body).raise_for_status()
                acknowledged.extend([text] * edits)

    for _ in range(int(os.environ.get("KILLS", 4))):
        with running(exported, "--workers", 2) as server, ThreadPoolExecutor(6) as threads:
            eventually(lambda: server.output().count("startup complete") == 2)
            before, clients = len(acknowledged), [threads.submit(work, server, edits) for edits in (0, 1) * 3]
            eventually(lambda: len(acknowledged) > before)  # noqa: B023
            time.sleep(generator.uniform(0, 0.3))
            server.kill()
            assert [client.result() for client in clients] == [None] * 6
        assert set(acknowledged) <= {example["text"] for example in load(exported).examples()}


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--host", "0.0.0.0"], "RETRIEVAL_CLS_TOKEN"), (["--workers", 0], "from 1"), (["--port", 70000], "65535")],
)
def test_a_bad_start_is_refused_before_anything_listens(exported, command, monkeypatch, flags, words):
    monkeypatch.delenv("RETRIEVAL_CLS_TOKEN", raising=False)
    monkeypatch.delattr(socket, "create_server")
    assert words in command("serve", exported, *flags, status=2).err


def test_a_port_in_use_and_a_missing_inbox_are_named(exported, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --host or --port" in command("serve", exported, "--port", taken.getsockname()[1], status=2).err
    assert (
        "absent.csv" in command("serve", exported, "--port", 0, "--workers", 2, "--inbox", "absent.csv", status=2).err
    )


def test_workers_that_cannot_load_the_model_end_the_command_with_the_reason(exported):
    (exported / "encoder.onnx").write_bytes(b"cut short")
    result = run_python("-m", "hf_retrieval_cls", "serve", exported, "--port", 0, "--workers", 2, check=False)
    assert result.returncode == 2 and "encoder.onnx" in result.stderr.splitlines()[-1]
