"""What the review page says of a new inbox, of its files and of faults, and its ways out of a mistake."""

import csv
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx2
import openpyxl
import pytest
from playwright.sync_api import expect

from hf_retrieval_cls import load, reestimate
from tests.server.pages import NEW, TEXTS, answer, click, control, needs_chromium, says, settled, table, ticket, typed
from tests.serving import eventually, running
from tests.support import toy_rows

pytestmark = needs_chromium
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
# As people first write it: under a path, with the proxy's own Host and its limit of 1 MB.
NGINX_CONFIG = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{ listen 127.0.0.1:{port}; location /router/ {{ proxy_pass {url}/; }} }}
}}"""


@contextmanager
def behind_nginx(server, folder):
    def is_up():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health", trust_env=False).is_success

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/router"
    folder.mkdir()
    (folder / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, url=server.url))
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            eventually(is_up)
            yield SimpleNamespace(url=url)
        finally:
            proxy.terminate()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode:
        pytest.skip("a disk that can fill up takes the right to mount one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def choose_file(page, opener, path):
    click(page, opener)
    page.locator("input[type=file]").set_input_files(path)
    return page.get_by_role("dialog")


def downloaded(page, name, path):
    with page.expect_download() as download:
        click(page.locator("main"), name)
    download.value.save_as(path)
    return path


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines(), delimiter=";"))


@pytest.mark.skipif(not NGINX, reason="it needs nginx: apt-get install nginx-light")
def test_behind_a_proxy_a_new_inbox_loses_the_promise_until_it_has_its_own_checks(exported, visit, tmp_path):
    model = load(exported)
    checks = toy_rows(10, seed=2)
    model.add_examples([row["text"] for row in checks], [row["label"] for row in checks], source="check")
    reestimate(model, target_precision=0.5, abstain_unfamiliar=True)
    model.save_pretrained(exported)
    texts = [text + " qqqq" * 8 for text in NEW] + TEXTS[:30:5]
    routed = round(100 * sum(not found.abstained for found in model.predict(texts)) / len(texts))
    with (
        running(exported, env={"RETRIEVAL_CLS_TOKEN": "secret"}) as server,
        behind_nginx(server, tmp_path / "nginx") as proxy,
    ):
        page = visit(proxy)
        typed(page, "secret")
        figures, advice = page.get_by_label("How it is doing"), page.get_by_label("Most worth doing now")
        expect(figures).to_contain_text("Promised: at least")
        dialog = choose_file(page, "Upload an inbox", table(tmp_path / "big.csv", ["Text"], [["soup " * 300_000]]))
        expect(dialog).to_contain_text("more than the way to the server lets through")
        page.locator("input[type=file]").set_input_files(table(tmp_path / "new.csv", ["Text"], zip(texts)))
        expect(dialog).to_contain_text("30 rows")
        click(dialog, "Use this inbox")
        expect(figures).to_contain_text(re.compile(f"Routed{routed}%.*Not known.*% of the checks"))
        expect(page.locator("#figures")).to_have_text(f"Routes {routed}% of the inbox, with no promise")
        expect(page.locator("main")).not_to_contain_text(re.compile("Promised|At least"))
        expect(advice).to_contain_text("Check 20 tickets")
        click(advice, "Check tickets", "link")
        for _ in range(20):
            answer(page, "food")
        click(page, "Overview", "link")
        expect(figures).to_contain_text("Measured on20 checks")


def test_on_a_full_disk_an_answer_is_refused_in_words_and_its_ticket_comes_back(exported, inbox, visit, small_disk):
    folder = shutil.copytree(exported, small_disk / "router")
    with running(folder, "--inbox", inbox) as server:
        page = visit(server, "#review")
        first = answer(page, "food")
        second = ticket(page)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(9_000_000))
        click(page, "None of these")
        says(page, "Nothing was saved, since the server's disk is full")
        expect(page.locator("blockquote")).to_have_text(second)
        assert server.label("soup today") == "food"
        (small_disk / "filler").unlink()
        assert answer(page, "sport") == second
    assert [(one["text"], one["label"]) for one in load(folder).examples()[12:]] == [(first, "food"), (second, "sport")]


def test_rows_of_one_text_keep_their_answers_through_a_download_and_its_corrections(exported, visit, tmp_path):
    rows = [(f"R-{number}", f"form {number}", "no piano") for number in range(4)]
    with running(exported, "--inbox", table(tmp_path / "same.csv", ["Ticket ID", "Form", "Message"], rows)) as server:
        page = visit(server, "#checks")
        given = {}
        for label in ("sport", "food"):
            ticket(page)
            given[page.locator("dd").first.inner_text()] = label
            page.keyboard.press("c")
            typed(page, label)
            says(page, f"as {label}")
        click(page, "Overview", "link")
        sheet = rows_of(downloaded(page, "Download CSV", tmp_path / "first.csv"))
        assert {row["Ticket ID"]: row["correction"] for row in sheet if row["correction"]} == given
        assert [row["inherited_label"] for row in sheet if not row["correction"]] == ["food", "food"]

        workbook = openpyxl.load_workbook(path := downloaded(page, "Download for Excel", tmp_path / "sheet.xlsx"))
        cells = next(cells for cells in workbook.active.iter_rows(min_row=2) if not cells[-1].value)
        cells[-1].value = given[cells[0].value] = "weather"
        workbook.save(path)
        dialog = choose_file(page, "Upload a new inbox", path)
        expect(dialog).to_contain_text("Also save its corrections: 1 new example, 2 that change nothing")
        click(dialog, "Use this inbox")
        says(page, "Saved 1 label from sheet.xlsx")
        again = list(
            openpyxl.load_workbook(downloaded(page, "Download for Excel", tmp_path / "again.xlsx")).active.values
        )
    assert list(again[0]) == list(sheet[0]) and {row[0]: row[-1] for row in again[1:] if row[-1]} == given


def test_a_download_says_where_it_differs_from_the_cells(exported, visit, tmp_path):
    rows = [("soup", "+44 20 7946 0000"), ("rain", "x" * 40_000)]
    with running(exported, "--inbox", table(tmp_path / "calls.csv", ["Text", "Phone"], rows)) as server:
        page = visit(server)
        assert rows_of(downloaded(page, "Download CSV", tmp_path / "out.csv"))[0]["Phone"] == "'+44 20 7946 0000"
        says(page, "An apostrophe was put before 1 cell")
        with page.expect_download() as download:
            click(page.locator("#message"), "Download for Excel")
        says(page, "Row 2: a cell was cut")
        download.value.save_as(tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"].value == "+44 20 7946 0000"


def test_a_text_is_erased_from_the_history_and_from_an_inbox(exported, visit, tmp_path):
    def has(words):
        return any(words.encode() in path.read_bytes() for path in exported.rglob("*") if path.is_file())

    with running(exported) as server:
        server.post("/corrections", json={"texts": ["soup for card 4111"], "labels": ["food"]})
        server.put("/uploads/inbox?name=a.csv", content=b"Text\nrain at 7 Elm Road\n").raise_for_status()
        page = visit(server, "#memory")
        click(page.locator("main li.row").filter(has_text="4111"), "Remove")
        says(page, "whose text stays in the history until you erase it"), settled(page)
        click(page, "Erase a text")
        typed(page, "no such words")
        expect(page.get_by_role("alert")).to_contain_text("No text contains that")
        page.get_by_role("dialog").get_by_role("textbox").fill("4111")
        page.keyboard.press("Enter")
        confirming = page.get_by_role("dialog", name="Erase 1 text for good?")
        expect(confirming).to_contain_text(re.compile("1 in the history.*soup for card 4111"))
        assert has("card 4111")
        click(confirming, "Erase")
        says(page, "Erased for good: 1 in the history"), settled(page)
        assert not has("card 4111")
        eventually(lambda: "card 4111" not in page.evaluate("JSON.stringify(sessionStorage)"))

        click(page, "Review", "link")
        assert ticket(page) == "rain at 7 Elm Road"
        click(page, "Erase this text")
        click(page, "Find")
        click(confirming, "Erase")
        expect(page.locator("main")).to_contain_text("Nothing is left to review")
        assert not has("Elm Road")


def test_a_wrong_column_shows_and_a_model_can_be_started_again_or_added_to(exported, encoder, visit, tmp_path):
    rows = [(row["text"], "AB"[number % 2], row["label"].upper()) for number, row in enumerate(toy_rows(5))]
    path = table(tmp_path / "old.csv", ["Text", "Category", "Team"], rows[:1])
    with running(exported, "--encoder", encoder) as server:
        page = visit(server)
        click(page, "Start again", "link")
        dialog = choose_file(page, "Upload a table", path)
        expect(dialog).to_contain_text("needs at least two classes, and has only 'A'")
        table(path, ["Text", "Category", "Team"], rows)
        os.utime(path, (0, 0))
        click(dialog, "Replace the model")
        expect(dialog).to_contain_text("old.csv has been changed or moved since you chose it. Choose it again.")
        page.locator("input[type=file]").set_input_files(path)
        expect(dialog).to_contain_text("The classes, from the column “Category”:A (8)B (7)")
        dialog.locator("summary").click()
        page.get_by_label("Label column").fill("Team")
        page.keyboard.press("Tab")
        expect(dialog).to_contain_text("from the column “Team”:FOOD (5)")
        click(dialog, "Replace the model")
        expect(page.locator("#message")).to_contain_text("Ann has started again", timeout=240_000)
        expect(page.locator("nav [aria-current]")).to_have_text("Overview")
        settled(page)

        more = table(tmp_path / "more.csv", ["Text", "Team"], [(text, "MUSIC") for text in NEW[:3]])
        dialog = choose_file(page, "Add a labelled table", more)
        expect(dialog).to_contain_text(re.compile("New to the model: “MUSIC”.*3 new examples"))
        click(dialog, "Add these")
        says(page, "Saved 3 labels from more.csv")
        expect(control(page.locator("#message"), "Undo")).to_be_enabled()
    assert load(exported).labels == ["FOOD", "SPORT", "WEATHER", "MUSIC"]


def test_an_inbox_that_differs_only_in_its_topics_is_said_to(exported, visit, tmp_path):
    model = load(exported)
    checks = toy_rows(10, seed=2)
    model.add_examples([row["text"] for row in checks], [row["label"] for row in checks], source="check")
    model.save_pretrained(exported)
    inbox = table(tmp_path / "new.csv", ["Text"], [[f"{row['text']} piano"] for row in toy_rows(30, seed=7)])
    with running(exported, "--inbox", inbox) as server:
        reasons = visit(server).get_by_label("Judged as new tickets")
        expect(reasons).to_have_text("They have another mix of topics than the checks.")


def test_the_figures_say_when_none_of_their_checks_is_from_the_inbox(exported, visit, tmp_path):
    model = load(exported)
    checks = toy_rows(10, seed=2)
    model.add_examples([row["text"] for row in checks], [row["label"] for row in checks], source="check")
    model.save_pretrained(exported)
    texts = {row["text"] for row in toy_rows(10, seed=7)} - {row["text"] for row in checks}
    with running(exported, "--inbox", table(tmp_path / "new.csv", ["Text"], zip(sorted(texts)))) as server:
        page = visit(server)
        figures = page.get_by_label("How it is doing")
        expect(figures).to_contain_text("None of these checks is from this inbox")
        click(figures, "Check some of its tickets", "link")
        answer(page, "food")
        click(page, "Overview", "link")
        expect(figures).to_contain_text("Measured on31 checks")
        expect(figures).not_to_contain_text("None of these checks")
