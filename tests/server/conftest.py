from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.server.pages import CHROMIUM, TEXTS
from tests.support import write_lines


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def inbox(tmp_path):
    return write_lines(tmp_path / "inbox.jsonl", [{"id": f"T{n}", "text": text} for n, text in enumerate(TEXTS)])


@pytest.fixture
def visit(browser):
    """Opens a screen in a person's own browser. A script error, a breach of the policy or a request elsewhere fails."""
    faults = []

    def page_of(server, screen="", name="Ann", width=1100):
        context = stack.enter_context(browser.new_context(viewport={"width": width, "height": 800}))
        if name:
            context.add_init_script(f"localStorage.setItem('name', {name!r})")
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda asked: server.url in asked.url or faults.append(asked.url))
        page.goto(f"{server.url}/{screen}")
        return page

    with ExitStack() as stack:
        yield page_of
    assert not faults
