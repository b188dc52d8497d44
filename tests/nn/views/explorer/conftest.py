"""Browser fixtures for the explorer's tests. A test that uses one is marked slow."""

import contextlib
import os
import shutil

import pytest
from explorer_driver import LAUNCHERS, PageDriver


def pytest_itemcollected(item):
    if "get_tab_opener" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture(scope="module")
def get_tab_opener(tmp_path_factory):
    """Launches each browser on first use."""
    openers = {}
    with contextlib.ExitStack() as stack:

        def get_opener(name):
            if not (executable := shutil.which(name)):
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"install {name} to run this test")
            if name not in openers:
                openers[name] = stack.enter_context(
                    LAUNCHERS[name](executable, tmp_path_factory.mktemp(name))
                )
            return openers[name]

        yield get_opener


@pytest.fixture
def open_tab(get_tab_opener, browser_name, tmp_path):
    """Opens HTML from a file. The test fails if the page logs anything or requests another file."""
    tabs = []

    def open_html(html, width=1280, height=720, fragment=""):
        path = tmp_path / f"page{len(tabs)}.html"
        path.write_text(html, encoding="utf-8")
        tabs.append(get_tab_opener(browser_name)(width, height))
        tabs[-1].navigate(path.as_uri() + fragment)
        return tabs[-1]

    yield open_html
    for tab in tabs:
        tab.evaluate("() => localStorage.clear()")  # Firefox shares it among all files
        tab.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture
def open_page(open_tab):
    return lambda explorer, **options: PageDriver(open_tab(explorer.html(), **options))
