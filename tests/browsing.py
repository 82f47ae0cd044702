"""Opening the pages in a real browser."""

HOSTILE = ["<img src=x onerror=alert(1)>", "=cmd $a^$", "止まれ"]


def open_offline(browser, path):
    """The page's text, once it is known to be whole, self-contained and no wider than the window."""
    page, requests = browser.new_page(offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("document.images.length > 0 && [...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    text = page.inner_text("body")
    page.close()
    return text
