"""The whole job on the page, from an empty folder."""

import re

import openpyxl
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from hf_retrieval_cls import load
from tests.server.pages import answer, click, control, needs_chromium, says, settled, table, ticket, typed
from tests.serving import running
from tests.support import toy_rows

pytestmark = needs_chromium
TRAINING_MS = 240_000


def test_from_an_empty_folder_to_a_checked_router_and_its_table(encoder, visit, tmp_path):
    (folder := tmp_path / "router").mkdir()
    examples = table(tmp_path / "old.csv", ["Text", "Team"], [row.values() for row in toy_rows(8)])
    labels = {row["text"]: row["label"] for row in toy_rows(25, seed=4) if row not in toy_rows(8)}
    inbox = table(tmp_path / "today.csv", ["Id", "Text"], [(f"T{n}", text) for n, text in enumerate(labels)])
    with running(folder, "--encoder", encoder) as server:
        page = visit(server, name=None)
        dialog, advice = page.get_by_role("dialog"), page.get_by_label("Most worth doing now")
        expect(control(page, "Upload a table")).to_be_visible()
        assert not [one for one in Axe().run(page).response["violations"] if one["impact"] in ("serious", "critical")]
        click(page, "Upload a table")
        page.locator("input[type=file]").set_input_files(examples)
        expect(dialog).to_contain_text("old.csv has no label column. Its columns are 'Text', 'Team'")
        page.get_by_label("Label column").fill("Team")
        page.keyboard.press("Tab")
        expect(dialog).to_contain_text("24 rows in 3 classes")
        click(dialog, "Make the model")
        expect(page.get_by_role("dialog", name="Your name")).to_be_visible()
        typed(page, "Ann")
        expect(advice).to_contain_text("Upload your tickets", timeout=TRAINING_MS)
        settled(page)

        click(advice, "Upload an inbox")
        page.locator("input[type=file]").set_input_files(inbox)
        expect(dialog).to_contain_text(f"{len(labels)} rows")
        click(dialog, "Use this inbox")
        expect(advice).to_contain_text("Check 20 tickets")
        click(advice, "Check tickets", "link")
        for _ in range(24):
            answer(page, labels[ticket(page)])

        click(page, "Overview", "link")
        expect(page.get_by_label("How it is doing")).to_contain_text(re.compile("Routed100%.*24 checks.*today"))
        expect(page.locator(".chart li")).to_have_count(3)
        click(page, "Another percentage")
        typed(page, "40")
        says(page, "at least 40% must be right")
        routed = sum(not found.abstained for found in load(folder).predict(list(labels))) / len(labels)
        expect(page.locator("#figures")).to_contain_text(f"Routes {round(100 * routed)}% of the inbox")
        expect(page.locator(".choice", has_text="40%")).to_contain_text("In use")

        click(page, "Improve")
        improving = page.get_by_label("Improve the model")
        expect(improving.get_by_role("progressbar")).to_be_visible()
        expect(improving).to_contain_text(re.compile("On the same 24 checks.*, the new one got"), timeout=TRAINING_MS)
        has_swapped = load(folder).history()[-1]["action"] == "retrain"
        expect(improving).to_contain_text("was put in use" if has_swapped else "was kept")
        with page.expect_download() as download:
            click(page, "Download for Excel")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    header, *rows = openpyxl.load_workbook(tmp_path / "today-labelled.xlsx").active.values
    assert header[:3] == ("Id", "Text", "predicted_label") and [row[1] for row in rows] == list(labels)
    assert [row[-1] == labels[row[1]] for row in rows if row[-1]] == [True] * 24
    assert load(folder).estimate["on"] == "checks" and not list(folder.glob("review_uploads/*/*"))[1:]
