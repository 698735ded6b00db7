"""The review page in a browser, job by job."""

import csv
import itertools
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_retrieval_cls import discover, load, suggest
from tests.serving import running
from tests.support import NEW_TOPIC, instant, tagged_rows, toy_rows, write_lines

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need Chromium: apt-get install chromium")
NEW = [" ".join(words) for words in itertools.permutations(NEW_TOPIC, 4)]
TEXTS = [row["text"] for row in toy_rows(10, seed=4)] + NEW
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def inbox(tmp_path):
    return write_lines(tmp_path / "inbox.jsonl", [{"id": f"T{n}", "text": text} for n, text in enumerate(TEXTS)])


@pytest.fixture
def opened(browser):
    """It fails on a script error, a breach of the policy, or a request to anywhere else."""

    @contextmanager
    def page_of(model, screen, *flags, width=1100, **options):
        with (
            running(model, *flags, **options) as server,
            browser.new_context(viewport={"width": width, "height": 800}) as tab,
        ):
            page, faults = tab.new_page(), []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
            page.on("request", lambda asked: server.url in asked.url or faults.append(asked.url))
            page.goto(f"{server.url}/{screen}")
            yield page, server
            assert not faults

    return page_of


def click(scope, name, role="button"):
    scope.get_by_role(role, name=name, exact=True).first.click()


def settled(page):
    expect(page.locator("main [aria-busy=true], main .spinner, main .state progress")).to_have_count(0)


def typed(page, text):
    """Into the field that has the focus."""
    expect(page.locator("input:focus, textarea:focus")).to_be_visible()
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_try_shows_the_evidence_and_takes_a_correction(exported, opened):
    found = load(exported).explain("soup today goal", words=True)
    with opened(exported, "") as (page, _):
        typed(page, "soup today goal")
        expect(page.locator(".verdict")).to_contain_text(f"{found.label}{found.score:.0%}")
        expect(page.locator("blockquote")).to_have_text("soup today goal")
        strongest = max(found.words, key=lambda item: item[1])[0]
        assert strongest in page.locator("blockquote mark.for").all_inner_texts()
        for neighbor in (found.neighbors[0], found.runner_up_neighbors[0]):
            expect(page.locator(".columns")).to_contain_text(neighbor.text)
        expect(page.locator("#figures")).not_to_contain_text("stale")
        click(page, "Correct it")
        typed(page, "music")
        expect(page.locator(".verdict")).to_contain_text("music100%")
        expect(page.locator("#figures")).to_contain_text("stale")
        click(page, "Measure again")
        click(page, "Measure")
        expect(page.locator("#figures")).not_to_contain_text("stale")
    assert load(exported).examples()[-1] == {"id": 12, "text": "soup today goal", "label": "music"}


def test_review_works_from_the_keyboard_and_survives_a_restart(exported, inbox, opened):
    def expected():
        item = suggest(load(exported), inbox, 1)[0]
        expect(page.locator("blockquote")).to_have_text(item["text"])
        settled(page)
        return item

    with opened(exported, "", "--inbox", inbox) as (page, _):
        first = expected()
        page.keyboard.press("a")
        expect(page.locator(".progress")).to_contain_text("1 of 54 labelled")
        second = expected()
        page.keyboard.press("c")
        typed(page, "other")
        expect(page.locator(".progress")).to_contain_text("2 of 54 labelled")
        third = expected()
        page.keyboard.press("s")
        expect(page.locator(".progress")).to_contain_text("1 skipped")
        settled(page)
        page.keyboard.press("u")
        assert expected() == third
        page.keyboard.press("s")
        expect(page.locator(".progress")).to_contain_text("1 skipped")
        page.reload()
        expect(page.locator(".progress")).to_contain_text("2 of 54 labelled · 1 skipped")
    with opened(exported, "#review", "--inbox", inbox) as (page, _):
        expect(page.locator(".progress")).to_contain_text("2 of 54 labelled · 1 skipped")
        expect(page.locator("blockquote")).not_to_have_text(third["text"])
        with page.expect_download() as download:
            click(page, "Download CSV")
        table = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        given = {row["id"]: row["correction"] for row in table if row["correction"]}
        assert (len(table), given) == (54, {first["id"]: first["best_label"], second["id"]: "other"})
        page.keyboard.press("u")
        expect(page.locator("blockquote")).to_have_text(second["text"])


def test_a_topic_without_its_strays_becomes_a_class(exported, inbox, opened):
    stray, *rows = discover(load(exported), inbox)[0]["rows"]
    with opened(exported, "#topics", "--inbox", inbox) as (page, _):
        page.get_by_label(TEXTS[stray]).uncheck()
        page.get_by_label("Class name").first.fill("music")
        click(page, f"Add {len(rows)} texts")
        expect(page.locator("#toast")).to_contain_text(f"Saved {len(rows)} texts as music")
    assert {one["text"] for one in load(exported).examples() if one["label"] == "music"} == {TEXTS[n] for n in rows}


def test_the_memory_is_searched_and_edited_and_the_history_takes_it_all_back(exported, opened):
    model = load(exported)
    model.add_examples(NEW[:5], ["music"] * 4 + ["food"])
    model.save_pretrained(exported)
    with opened(exported, "#memory") as (page, _):
        rows, toast = page.locator("main li.row"), page.locator("#toast")
        page.get_by_label("Search").fill("piano")
        expect(rows).to_have_count(5)
        page.get_by_label("Class").select_option("music")
        expect(rows).to_have_count(4)
        click(rows.first, "Remove")
        expect(rows).to_have_count(3)
        click(page, "Suspects")
        expect(rows.first).to_contain_text("id 16")
        click(rows.first, "Take suggestion")
        expect(toast).to_contain_text("Relabelled as music")
        click(page, "Examples")
        click(rows.filter(has_text="id 12"), "Relabel")
        typed(page, "spo")
        expect(toast).to_contain_text("Relabelled as sport")
        click(page, "Classes")
        click(rows.filter(has_text="music"), "Rename")
        typed(page, "art")
        click(rows.filter(has_text="art"), "Merge")
        typed(page, "weather")
        expect(rows).to_have_count(3)
        assert [one["label"] for one in load(exported).examples()[12:]] == ["sport", "weather", "weather", "weather"]
        click(page, "History", "link")
        expect(rows.first).to_contain_text("Merged art into weather")
        for left in range(5, 0, -1):
            click(page, "Undo the last edit")
            expect(rows).to_have_count(left)
    assert load(exported).examples() == model.examples()


def test_tags_are_ticked(encoder, inbox, opened, tmp_path):
    instant(encoder, tagged_rows()).export(folder := tmp_path / "tags")
    with opened(folder, "", "--inbox", inbox, width=360) as (page, _):
        click(page, "Change")
        ticked = set(page.locator("[aria-selected=true] .text").all_inner_texts())
        typed(page, "food")
        typed(page, "music")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".progress")).to_contain_text("1 of 54 labelled")
    assert set(load(folder).examples()[-1]["labels"]) == ticked ^ {"food", "music"}


def test_markup_stays_text_and_no_screen_is_wider_than_a_phone(exported, opened, tmp_path):
    text, label = '<img src=x onerror="document.title=1"><b>soup</b>' + "w" * 80, "<i>" + "l" * 80 + "</i>"
    model = load(exported)
    model.add_examples([text, f"{text} tea"], label, ids=["<u>a/b</u>", None])
    model.save_pretrained(exported)
    inbox = write_lines(tmp_path / "inbox.jsonl", [{"text": f"{text} {more}"} for more in NEW])
    with opened(exported, "#try", "--inbox", inbox, width=360) as (page, server):
        assert "default-src 'none'" in server.get("/").headers["Content-Security-Policy"]
        typed(page, text)
        for screen in ("Try", "Review", "Topics", "Memory", "History"):
            click(page, screen, "link")
            expect(page.locator("nav [aria-current]")).to_have_text(screen)
            expect(page.locator("main")).to_contain_text(label if screen != "Topics" else "<img")
            assert page.locator("main img, main i, main u").count() == 0 and page.title() == "router"
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, screen


def test_a_token_is_asked_for_and_each_state_is_said(exported, opened):
    with opened(exported, "#review", "--read-only", env={"RETRIEVAL_CLS_TOKEN": "secret"}) as (page, server):
        typed(page, "secret")
        expect(page.locator("main")).to_contain_text("There is no inbox")
        click(page, "Memory", "link")
        expect(page.locator("main li.row")).to_have_count(12)
        expect(page.get_by_role("button", name="Remove")).to_have_count(0)
        server.kill()
        click(page, "History", "link")
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer")


def test_the_reference_of_the_routes_needs_no_network(exported, opened):
    with opened(exported, "docs") as (page, _):
        expect(page.locator("section", has_text="/predict")).to_contain_text(
            "texts body, required: [string | object | null]"
        )
