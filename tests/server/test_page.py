"""The review page in a browser, screen by screen."""

import csv
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from hf_retrieval_cls import discover, load
from tests.server.pages import NEW, TEXTS, answer, click, control, needs_chromium, says, settled, ticket, typed
from tests.serving import running
from tests.support import instant, tagged_rows, toy_rows, write_lines

pytestmark = needs_chromium


def test_try_shows_the_evidence_and_saves_only_the_text_that_it_shows(exported, visit):
    found = load(exported).explain("soup today goal", words=True)
    with running(exported) as server:
        page = visit(server, "#try", name=None)
        typed(page, "no rain")
        expect(page.locator("blockquote")).to_have_text("no rain")
        page.get_by_label("Text", exact=True).fill("soup today goal")
        expect(control(page, "Correct it")).to_have_count(0)
        page.keyboard.press("Enter")
        expect(page.locator(".verdict")).to_contain_text(f"{found.label}{found.score:.0%}")
        strongest = max(found.words, key=lambda item: item[1])[0]
        expect(page.locator("blockquote mark.for", has_text=strongest)).to_be_visible()  # the marks follow the label
        for neighbor in (found.neighbors[0], found.runner_up_neighbors[0]):
            expect(page.locator(".columns")).to_contain_text(neighbor.text)

        click(page, "Correct it")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Choose a class")
        typed(page, "spirt")
        expect(page.get_by_role("dialog", name="Did you mean sport?")).to_be_visible()
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog", name="Your name")).to_be_visible()
        typed(page, "Zoë")
        expect(page.locator(".verdict")).to_contain_text("sport100%")
    model = load(exported)
    assert (model.examples()[12:], model.history()[0]["by"]) == (
        [{"id": 12, "text": "soup today goal", "label": "sport"}],
        "Zoë",
    )


def test_review_works_from_the_keyboard_and_mixes_in_checks_without_a_guess(exported, inbox, visit):
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review")
        first, guess = ticket(page), page.locator(".verdict .chips").inner_text()
        page.keyboard.press("a")
        expect(page.locator(".verdict")).to_contain_text("Random check")
        expect(control(page, "Accept")).to_be_disabled()
        assert not re.search("food|sport|weather", page.get_by_label("The ticket").inner_text())
        second = answer(page, "weather")
        third = ticket(page)
        page.keyboard.press("n")
        expect(page.locator(".progress")).to_contain_text("3 of 54 labelled")
        fourth = ticket(page)
        page.keyboard.press("s")
        expect(page.locator(".progress")).to_contain_text("1 skipped")
        page.reload()
        expect(page.locator(".answers")).to_contain_text("Undo takes back: Skipped")
        settled(page)
        page.keyboard.press("u")
        expect(page.locator("blockquote")).to_have_text(fourth)
        with page.expect_download() as download:
            click(page, "Download CSV")
    table = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    given = {row["text"]: row["correction"] for row in table if row["correction"]}
    assert (len(table), given) == (54, {first: guess, second: "weather", third: "None of these"})
    assert [row["source"] for row in load(exported).examples()[12:]] == ["person", "check", "person"]


def test_a_topic_without_its_strays_and_their_copies_becomes_a_class(exported, tmp_path, visit):
    texts = TEXTS + NEW
    topic = discover(load(exported), texts)[0]
    stray, *others = dict.fromkeys(texts[row] for row in topic["rows"])
    inbox = write_lines(tmp_path / "inbox.jsonl", [{"text": text} for text in texts])
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#topics")
        expect(page.locator("summary").first).to_contain_text(stray)
        page.get_by_label(stray).uncheck()
        page.get_by_label("Class name").first.fill("music")
        click(page, f"Add {len(others)} texts")
        click(page, "Continue")
        says(page, f"Saved {len(others)} texts as music")
    assert sorted(one["text"] for one in load(exported).examples() if one["label"] == "music") == sorted(others)


def test_the_examples_are_searched_and_edited_and_the_history_takes_it_all_back(exported, visit):
    model = load(exported)
    model.add_examples(NEW[:5], ["music"] * 4 + ["food"])
    model.save_pretrained(exported)
    with running(exported) as server:
        page = visit(server, "#memory")
        rows = page.locator("main li.row")
        page.get_by_label("Search").fill("piano")
        expect(rows).to_have_count(5)
        page.get_by_label("Class").select_option("music")
        expect(rows).to_have_count(4)
        click(rows.first, "Remove")
        expect(rows).to_have_count(3)
        click(page, "Suspects")
        suspect = rows.filter(has_text="id 16")
        click(suspect, "It is right")
        expect(suspect).to_have_count(0)
        click(page.locator("#message"), "Undo")
        click(suspect, "Take suggestion")
        says(page, "as music")
        click(page, "All")
        click(rows.filter(has_text="id 12"), "Relabel")
        typed(page, "spo")
        says(page, "as sport")

        click(page, "Classes")
        click(rows.filter(has_text="music"), "Rename")
        typed(page, "food")
        expect(page.get_by_role("alert")).to_have_text(re.compile("^The class 'food' exists already"))
        expect(page.get_by_label("Its new name")).to_have_value("food")
        page.get_by_label("Its new name").fill("art")
        click(page.get_by_role("dialog"), "Rename")
        click(rows.filter(has_text="art"), "Merge")
        typed(page, "weather")
        expect(rows).to_have_count(3)
        assert [one["label"] for one in load(exported).examples()[12:]] == ["sport", "weather", "weather", "weather"]
        click(rows.filter(has_text="food"), "Delete")
        click(page.get_by_role("dialog"), "Delete")
        expect(rows).to_have_count(2)

        click(page, "History", "link")
        expect(rows.filter(has_text="Edit 3 ·")).to_contain_text(re.compile(f"Ann.*{NEW[4]}.*food→music"))
        click(rows.filter(has_text="Edit 5 ·"), "Undo")
        says(page, "since edit 6 (Merged art into weather; by Ann")
        for entry in range(7, 1, -1):
            settled(page)
            click(rows.filter(has_text=f"Edit {entry} ·"), "Undo")
            expect(rows.filter(has_text=f"Edit {entry} ·")).to_contain_text("taken back")
    assert load(exported).examples() == model.examples()


def test_the_history_goes_back_to_its_start_and_offers_no_undo_of_a_purge(exported, visit):
    model = load(exported)
    model.remove_examples(0, purge=True)
    for number in range(110):
        model.relabel(1, ["sport", "food"][number % 2])
    model.save_pretrained(exported)
    with running(exported) as server:
        page = visit(server, "#history")
        for start in (31, 61, 91):
            click(page, "Older")
            expect(page.locator("main")).to_contain_text(f"{start}–")
        expect(page.locator("main li.row").last).to_contain_text(
            re.compile("Erased 1 example for good.*cannot be undone")
        )


def test_tags_are_ticked_and_one_that_is_only_typed_is_kept(encoder, inbox, visit, tmp_path):
    instant(encoder, tagged_rows()).export(folder := tmp_path / "tags")
    with running(folder, "--inbox", inbox) as server:
        page = visit(server, "#review", width=360)
        click(page, "Choose")
        ticked = set(page.locator("[aria-selected=true] .text").all_inner_texts())
        typed(page, "food")
        expect(page.get_by_role("combobox")).to_have_value("")
        page.keyboard.type("music")
        click(page, "Save")
        click(page, "Continue")
        expect(page.locator(".progress")).to_contain_text("1 of 54 labelled")
    assert set(load(folder).examples()[-1]["labels"]) == ticked | {"food", "music"}


def test_a_long_mail_is_readable_whole_and_moves_no_button(exported, tmp_path, visit):
    def mail(number):
        message = f"{'soup and tea for the team ' * 12 * (number % 3 + 1)}number {number}"
        return f"{message}\n\nOn Mon, 2 Mar 2026 at 09:00, Help <help@example.org> wrote:\n> the last line"

    inbox = write_lines(tmp_path / "inbox.jsonl", [{"text": mail(n), "Customer": "Acme"} for n in range(8)])
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review", width=390)
        places = set()
        for count in range(1, 4):
            assert "the last line" not in ticket(page)
            expect(page.get_by_label("The ticket")).to_contain_text(re.compile("the last line.*CustomerAcme"))
            box = control(page, "Skip").bounding_box()
            places.add(tuple(box.values()))
            page.mouse.click(box["x"] + 5, box["y"] + 5)
            expect(page.locator(".progress")).to_contain_text(f"{count} skipped")
        assert len(places) == 1
        answer(page, "food")
        click(page, "Examples", "link")
        click(page.locator("main li.row"), "Show all")
        expect(page.locator("main li.row").first).to_contain_text("the last line")


@pytest.mark.parametrize(("width", "font"), [(380, 32), (1100, 16)])
def test_on_every_screen_markup_stays_text_nothing_is_too_wide_and_axe_finds_nothing(
    exported, visit, tmp_path, width, font
):
    def check(name):
        assert page.locator("body img[src=x], body i, body u").count() == 0 and page.title() == "router", name
        assert page.locator("main").evaluate("main => main.scrollWidth") <= width, name
        found = Axe().run(page).response["violations"]
        assert [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")] == []

    text, label = '<img src=x onerror="document.title=1"><b>soup</b>' + "w" * 80, "<i>" + "l" * 80 + "</i>"
    model = load(exported)
    model.add_examples(
        [row["text"] for row in toy_rows(8, seed=2)], [row["label"] for row in toy_rows(8)], source="check"
    )
    model.add_examples([text, f"{text} tea", f"{text} sun"], [label, label, "food"], ids=["<u>a/b</u>", None, None])
    model.save_pretrained(exported)
    inbox = write_lines(
        tmp_path / "inbox.jsonl", [{"text": f"{more} {more} {more} <img src=x>", "<u>x</u>": label} for more in NEW]
    )
    with running(exported, "--inbox", inbox) as server:
        assert "default-src 'none'" in server.get("/").headers["Content-Security-Policy"]
        page = visit(server, "#try", name=label[:80], width=width)
        page.emulate_media(color_scheme="dark" if width < 400 else "light")
        page.evaluate(f"document.documentElement.style.fontSize = '{font}px'")
        assert page.locator("nav a").evaluate_all("links => links.every(one => one.scrollWidth <= one.clientWidth)")
        typed(page, text)
        for screen in ("Try", "Overview", "Topics", "History", "Review", "Examples"):
            click(page, screen, "link")
            expect(page.locator("nav [aria-current]")).to_have_text(screen)
            expect(page.locator("main")).to_contain_text(label if screen != "Topics" else "<img")
            settled(page)
            check(screen)
        for tab in ("Suspects", "Classes"):
            click(page, tab)
            settled(page)
            check(tab)
        click(page, "Merge")
        check("the picker")
        page.keyboard.press("Escape")
        click(page, "Overview", "link")
        click(page, "Upload a new inbox")
        page.locator("input[type=file]").set_input_files(inbox)
        expect(page.get_by_role("dialog")).to_contain_text("24 rows")
        check("the upload")
        click(page, "Cancel")
        click(page, "Erase a text")
        typed(page, "soup")
        expect(page.get_by_role("dialog").last).to_contain_text("for good")
        check("erasing")


def test_a_token_is_asked_for_until_it_is_right_and_read_only_offers_no_edit(exported, visit):
    with running(exported, "--read-only", env={"RETRIEVAL_CLS_TOKEN": "secret"}) as server:
        page = visit(server, "#review")
        typed(page, "wrong")
        expect(page.get_by_role("dialog")).to_contain_text("That token was not accepted")
        typed(page, "secret")
        expect(page.locator("main")).to_contain_text("There is no inbox")
        click(page, "Examples", "link")
        expect(page.locator("main li.row")).to_have_count(12)
        expect(page.get_by_role("button", name="Remove")).to_have_count(0)


def test_the_reference_of_the_routes_needs_no_network(exported, visit):
    with running(exported) as server:
        expect(visit(server, "docs").locator("section", has_text="/predict")).to_contain_text(
            "texts body, required: [string | object | null]"
        )
