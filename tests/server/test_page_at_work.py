"""The review page with two people, a restart, double clicks and failing requests."""

import re

from playwright.sync_api import expect

from hf_retrieval_cls import load
from tests.server.pages import NEW, answer, click, control, needs_chromium, says, settled, stop_following, ticket, typed
from tests.serving import running
from tests.support import write_lines

pytestmark = needs_chromium


def added(folder):
    return {row["text"]: row["label"] for row in load(folder).examples()[12:]}


def test_two_people_get_different_tickets_follow_each_other_and_undo_only_their_own(exported, inbox, visit):
    with running(exported, "--inbox", inbox) as server:
        ann, bob = (visit(server, "#review", name) for name in ("Ann", "Bob"))
        assert ticket(ann) != ticket(bob)
        hers, his = answer(ann, "food"), answer(bob, "sport")
        in_view = ticket(ann)
        expect(ann.locator(".progress")).to_contain_text("2 of 54 labelled")
        assert ticket(ann) == in_view
        click(ann.locator(".answers"), "Undo")
        expect(ann.locator("blockquote")).to_have_text(hers)
        assert added(exported) == {his: "sport"}
        click(ann, "Redo")
        expect(bob.locator(".progress")).to_contain_text("2 of 54 labelled")
        click(bob, "History", "link")
        expect(bob.locator("main li.row").first).to_contain_text(re.compile(f"Restored edit 1.*Ann.*{hers}"))
    assert added(exported) == {hers: "food", his: "sport"}


def test_a_renamed_class_and_a_fresh_label_are_shown_as_conflicts(exported, inbox, visit):
    with running(exported, "--inbox", inbox) as server:
        ann, bob = visit(server, "#review"), visit(server, "#topics", "Bob")
        ticket(ann), expect(bob.get_by_role("checkbox").first).to_be_visible()
        guess, member = (
            ann.locator(".verdict .chips").inner_text(),
            bob.get_by_role("checkbox").first.get_attribute("aria-label"),
        )
        stop_following(ann), stop_following(bob)
        server.post("/classes/rename", json={"old": guess, "new": "other"}, headers={"X-Editor": "Cy"})
        server.post("/corrections", json={"texts": [member], "labels": ["other"]}, headers={"X-Editor": "Cy"})
        click(ann, "Accept")
        says(ann, f"Renamed {guess} to other; by Cy")
        expect(ann.locator(".verdict .chips")).not_to_have_text(guess)
        bob.get_by_label("Class name").first.fill("music")
        bob.keyboard.press("Enter")
        click(bob, "Continue")
        says(bob, "Labelled 1 example: other; by Cy")
        expect(bob.get_by_label(member)).to_have_count(0)
    assert added(exported) == {member: "other"} and guess not in load(exported).labels


def test_a_page_left_open_across_a_restart_recovers_and_labels_no_unseen_text(exported, inbox, visit, tmp_path):
    other = write_lines(tmp_path / "other.jsonl", [{"text": f"{text} again"} for text in NEW])
    with running(exported, "--inbox", inbox) as server:
        following, asleep = visit(server, "#review"), visit(server, "#review", "Bob")
        first = answer(following, "food")
        ticket(asleep), stop_following(asleep)
    expect(following.locator("#connection")).to_contain_text("does not answer")
    with running(exported, "--inbox", other, port=server.port):
        click(asleep, "Accept")
        says(asleep, "the inbox has been replaced")
        for page in (following, asleep):
            expect(page.locator("blockquote")).to_contain_text("again")
        expect(following.locator("#connection")).to_be_empty()
        says(following, "The inbox has been replaced")
        assert added(exported) == {first: "food"}
        click(following.locator(".answers"), "Undo")
        says(following, "Taken back")
    assert added(exported) == {}


def test_a_double_click_or_a_held_key_acts_once(exported, inbox, visit):
    def twice(target):
        """The second click comes once the first has had its effect, which a quick server allows."""
        target.hover()
        count = len(server.get("/history").json()["history"])
        for clicks in (1, 2):
            page.mouse.down(click_count=clicks), page.mouse.up(click_count=clicks)
            page.wait_for_timeout(300), settled(page)
        assert len(server.get("/history").json()["history"]) == count + 1

    model = load(exported)
    model.add_examples(NEW[:8], ["music"] * 6 + ["food"] * 2)
    model.save_pretrained(exported)
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#memory")
        click(page, "Suspects")
        twice(control(page, "Take suggestion"))
        click(page, "All")
        twice(control(page, "Remove"))
        control(page, "Remove").dblclick(), settled(page)
        control(page, "Remove").focus()
        for _ in range(4):
            page.keyboard.down("Enter"), page.wait_for_timeout(100), settled(page)
        page.keyboard.up("Enter")
        assert server.get("/examples").json()["total"] == 17
        click(page, "Review", "link")
        twice(control(page, "None of these"))
        twice(control(page.locator(".answers"), "Undo"))
        click(page, "History", "link")
        twice(control(page.locator("main"), "Undo"))


def test_a_failure_at_any_request_of_an_action_is_said_and_the_action_happens_once(exported, inbox, visit):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    def entries():
        return len(server.get("/history").json()["history"])

    failures = [
        lambda route: route.abort(),
        lose_the_answer,
        lambda route: route.fulfill(status=502, body="Bad gateway"),
    ]
    with running(exported, "--inbox", inbox) as server:
        page = visit(server, "#review")
        actions = [("**/inbox/answers", "None of these", "Saved"), ("**/revert", "Undo", "Taken back")]
        for failure in failures:
            for path, name, words in actions:
                before = entries()
                text, _ = ticket(page), page.route(path, failure)
                click(page.locator(".answers"), name)
                says(page, "may not have been saved")
                assert failure is lose_the_answer or ticket(page) == text
                page.unroute(path)
                click(page, "Try again")
                expect(page.locator("#news")).to_contain_text(re.compile(f"^{words}"))
                assert entries() == before + 1

        # What is read after a saved edit may fail too, and the edit still counts as saved.
        click(page, "Examples", "link")
        for count, path in enumerate(["**/status", "**/examples?*"], 1):
            settled(page), page.route(path, failures[0])
            click(page, "Remove")
            says(page, "Removed")
            expect(page.locator("#connection" if count == 1 else "main")).to_contain_text("does not answer")
            page.unroute(path)
            expect(page.locator("main li.row")).to_have_count(12 - count)
            expect(page.locator("#connection")).to_be_empty()

        held = []
        page.route("**/examples/*", held.append)
        click(page, "Relabel")
        typed(page, "sport")
        expect(page.locator("#connection")).to_contain_text("slow to answer")
        held[0].continue_()
        says(page, "as sport")
        expect(page.locator("#connection")).to_be_empty()
