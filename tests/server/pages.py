"""Helpers for the tests that use the review page in a browser."""

import csv
import itertools
import shutil

import pytest
from playwright.sync_api import expect

from tests.support import NEW_TOPIC, toy_rows

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need Chromium: apt-get install chromium")
NEW = [" ".join(words) for words in itertools.permutations(NEW_TOPIC, 4)]
TEXTS = [row["text"] for row in toy_rows(10, seed=4)] + NEW
KEY_PAUSE_MS = 260  # keys that come sooner are taken for a word
expect.set_options(timeout=30_000)


def table(path, header, rows):
    """As a German Excel saves it."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows])
    return path


def control(scope, name, role="button"):
    return scope.get_by_role(role, name=name, exact=True).first


def click(scope, name, role="button"):
    control(scope, name, role).click()


def settled(page):
    expect(page.locator("[aria-busy=true], dialog, main .spinner, main .state progress")).to_have_count(0)


def typed(page, text):
    """Into the field that has the focus."""
    expect(page.locator("input:focus, textarea:focus")).to_be_visible()
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def says(page, words):
    expect(page.locator("#message")).to_contain_text(words)


def ticket(page, pause=True):
    """The text under review, once it can be answered."""
    expect(page.locator("blockquote")).to_be_visible()
    settled(page)
    page.wait_for_timeout(KEY_PAUSE_MS * pause)
    return page.locator("blockquote").inner_text()


def answer(page, label):
    text = ticket(page, pause=False)
    click(page.locator(".answers"), "Choose")
    typed(page, label)
    expect(page.locator("blockquote").get_by_text(text, exact=True)).to_have_count(0)
    settled(page)
    return text


def stop_following(page):
    """Keep the page as it is for the moment between two of its looks at the server."""
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    page.wait_for_load_state("networkidle")
