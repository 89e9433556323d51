import pytest

from tests.browser import chromium, open_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test if a script of ours throws."""
    pages, errors = [], []

    def open_url(url, **options):
        page = open_page(browser, "about:blank", **options)
        page.on("pageerror", lambda error: errors.append(f"{error.message} {error.stack}"))
        pages.append(page)
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.context.close()
    assert [error for error in errors if "/flops/" in error or "data:" in error] == []
