"""The review page under a person's hands: every key counts or is refused, and no row moves away."""

import pytest
from playwright.sync_api import expect

from hf_retrieval_cls import load
from tests.server.pages import NEW, answer, click, control, needs_chromium, says, settled, ticket, typed
from tests.serving import eventually, running
from tests.support import instant, tagged_rows

pytestmark = needs_chromium
BOB = {"X-Editor": "Bob"}


def held_requests(page, pattern):
    page.route(pattern, (held := []).append)
    return held


def wait_for(page, held):
    while not held:
        page.wait_for_timeout(20)


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def correct(server, text, label="food", headers=BOB):
    server.post("/corrections", json={"texts": [text], "labels": [label]}, headers=headers).raise_for_status()


def test_keys_are_taken_in_turn_during_a_slow_save_and_refused_when_no_ticket_is_left(exported, inbox, visit):
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review")
        ticket(page)
        held = held_requests(page, "**/inbox/answers")
        seen = []
        for _ in range(4):
            seen.append(page.locator("blockquote").inner_text())
            page.keyboard.press("n", delay=300)
        page.keyboard.press("n", delay=300)
        says(page, "N was not taken, since no ticket is in view")
        page.keyboard.press("u")
        assert len(held) == 1
        page.unroute("**/inbox/answers")
        says(page, "Taken back")
        expect(page.locator("blockquote")).to_have_text(seen[3])
    assert [one["text"] for one in load(exported).examples()[12:]] == seen[:3]


def test_a_word_answers_nothing_and_holds_up_no_later_key(exported, inbox, visit):
    def press(*keys):
        """They come in one go, however slow the machine is."""
        send = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key, code}))"
        page.evaluate(f"keys => keys.forEach(([key, code]) => {send})", keys)

    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review")
        ticket(page)
        press(["b", "KeyB"], ["u", "KeyU"], ["s", "KeyS"])
        says(page, "S was not taken, since it came right after another key")
        for count in range(1, 4):
            page.wait_for_timeout(650), settled(page)
            press(["ы", "KeyS"])
            expect(page.locator(".progress")).to_contain_text(f"{count} skipped")
        page.wait_for_timeout(650), settled(page)
        press(["n", "KeyN"], ["n", "KeyN"])
        says(page, "N was not taken"), says(page, "as none of these")
    assert len(load(exported).history()) == 1


@pytest.mark.parametrize("has_arrived", [True, False])
def test_undo_after_a_reload_takes_back_the_answer_that_had_no_reply(exported, inbox, visit, has_arrived):
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review")
        first = answer(page, "food")
        second = ticket(page)
        held = []
        page.route("**/inbox/answers", held.append, times=1)
        click(page, "None of these")
        wait_for(page, held)
        if has_arrived:
            held[0].fetch()
        page.reload()
        says(page, "as none of these")
        assert ticket(page) != second and len(load(exported).history()) == 2
        page.keyboard.press("u")
        expect(page.locator("blockquote")).to_have_text(second)
    assert [one["text"] for one in load(exported).examples()[12:]] == [first]


def test_undo_behind_an_answer_that_fails_takes_back_no_earlier_one(exported, inbox, visit):
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review")
        first = answer(page, "food")
        page.route("**/inbox/answers", lambda route: route.abort())
        click(page, "None of these")
        click(page.locator(".answers"), "Undo")
        says(page, "Undo was not taken")
        server.post("/erasures", json={"text": first})
        expect(page.locator(".answers")).to_contain_text("an earlier change of yours")
        eventually(lambda: first not in page.evaluate("JSON.stringify(sessionStorage) + document.body.innerText"))
    assert [entry["action"] for entry in load(exported).history()] == ["apply", "purge"]


def test_a_typed_or_marked_tag_is_saved(encoder, visit, tmp_path):
    instant(encoder, tagged_rows()).export(folder := tmp_path / "tags")
    with running(folder) as server:
        page = visit(server, "#try")
        typed(page, "soup bread rice")
        click(page, "Correct it")
        guessed = page.locator("[aria-selected=true] .text").all_inner_texts()
        typed(page, guessed[0])
        page.keyboard.press("ArrowUp")
        marked = page.locator(".here .text").inner_text()
        page.keyboard.press("Control+Enter")
        says(page, "Saved")
    assert marked not in guessed and set(load(folder).examples()[-1]["labels"]) == {*guessed, marked}


def test_the_focus_and_the_pointer_stay_on_their_row_while_a_colleague_edits(exported, visit):
    with running(exported) as server:
        correct(server, "my piano", headers={"X-Editor": "Ann"})
        page = visit(server, "#history")
        rows = page.locator("main li.row")
        undo = control(rows.filter(has_text="my piano"), "Undo")
        undo.focus()
        page.mouse.move(*(place := middle(undo)))
        correct(server, "a drum")
        expect(rows).to_have_count(2)
        assert middle(undo) == pytest.approx(place, abs=1)
        page.keyboard.press("Enter")
        says(page, "Taken back"), settled(page)
        click(rows.filter(has_text="a drum"), "Undo")
        expect(page.get_by_role("dialog")).to_contain_text("done by Bob, and not by you")
        page.keyboard.press("Enter")  # Cancel has the focus
        assert [one["text"] for one in load(exported).examples()[12:]] == ["a drum"]

        click(page, "Examples", "link")
        row = rows.filter(has_text="id 10")
        control(row, "Remove").focus()
        page.mouse.move(*(place := middle(control(row, "Remove"))))
        server.delete("/examples/11", headers=BOB)
        expect(rows).to_have_count(12)
        assert middle(control(row, "Remove")) == pytest.approx(place, abs=1)
        expect(control(row, "Remove")).to_be_focused()
        server.delete("/examples/10", headers=BOB)
        expect(control(row, "Remove")).to_be_disabled()
        page.mouse.click(*place)
        page.mouse.move(5, 5)
        expect(rows).to_have_count(11)
        page.keyboard.press("Enter"), settled(page)
        assert server.get("/examples").json()["total"] == 11


def test_a_topic_keeps_its_typing_and_goes_once_its_members_are_added(exported, inbox, visit):
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#topics")
        card = page.locator("details.card").first
        card.wait_for()
        members = [box.get_attribute("aria-label") for box in card.get_by_role("checkbox").all()]
        card.get_by_label(members[-1]).uncheck()
        card.get_by_label("Class name").press_sequentially("mus")
        correct(server, members[1])
        expect(card.get_by_label(members[1])).to_have_count(0)
        page.keyboard.type("ic")
        settled(page)
        page.keyboard.press("Enter")
        click(page, "Continue")
        says(page, f"Saved {len(members) - 2} texts as music")
        expect(page.get_by_label(members[-1])).to_have_count(0)
        expect(control(page, "Add 0 texts")).to_have_count(0)
        click(page.locator("#message"), "Undo")
        expect(page.get_by_label(members[-1])).not_to_be_checked()


def test_a_filter_and_the_suspects_follow_a_renamed_class(exported, visit):
    model = load(exported)
    model.add_examples(NEW[:5], ["music"] * 4 + ["food"])
    model.save_pretrained(exported)
    with running(exported) as server:
        filtered, suspects = visit(server, "#memory"), visit(server, "#memory")
        filtered.get_by_label("Class").select_option("music")
        expect(filtered.locator("main li.row")).to_have_count(4)
        click(suspects, "Suspects")
        suspect = suspects.locator("main li.row").filter(has_text="id 16")
        expect(suspect).to_contain_text("Suggested:music")
        server.post("/classes/rename", json={"old": "music", "new": "song"})
        server.post("/classes/rename", json={"old": "song", "new": "art"})
        expect(suspect).to_contain_text("Suggested:art")
        expect(filtered.get_by_label("Class")).to_have_value("art")
        expect(filtered.locator("main li.row .chip")).to_have_text(["art"] * 4)


def test_try_shows_the_label_before_the_marks_are_found(exported, visit):
    with running(exported) as server:
        page = visit(server, "#try")
        held = []
        page.route(
            "**/predict",
            lambda route: held.append(route) if '"words":true' in route.request.post_data else route.continue_(),
        )
        typed(page, "soup today goal")
        expect(page.locator(".verdict .chip").first).to_be_visible()
        wait_for(page, held)
        expect(page.locator("blockquote mark")).to_have_count(0)
        held[0].continue_()
        expect(page.locator("blockquote mark").first).to_be_visible()
        assert "retrieval_cls_texts_total 0.0" in server.get("/metrics").text
