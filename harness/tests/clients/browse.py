"""Opens a page in Chromium, wide and light, then narrow and dark, and prints what it found as JSON."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

# A table that must be scrolled sideways counts too, and so does text that a chart draws past the edge.
OVERFLOWS = """() => document.documentElement.scrollWidth > innerWidth
    || [...document.querySelectorAll('.scroll, pre, :popover-open')]
        .some(box => box.scrollWidth > box.clientWidth)
    || [...document.querySelectorAll('svg text')].some(text => text.getBoundingClientRect().left < 0)"""
INSPECT = """() => ({
    background: getComputedStyle(document.body).backgroundColor,
    scripts: document.scripts.length,
    pictures: [...document.querySelectorAll('svg')].filter(svg => svg.getBBox().width > 0).length,
    backticks: [...document.querySelectorAll('p, li, dd')]
        .some(prose => !prose.querySelector('pre') && prose.textContent.includes('`')),
    text: document.body.innerText,
})"""
PHONE = 360


def open_by_keyboard(page: Page) -> dict[str, object]:
    """Tabs to the first button, and presses Enter and then Escape."""
    if page.locator("button").count() == 0:
        return {}
    for _ in range(10):
        if page.locator("button:focus").count() == 0:
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    opened = {"text": page.inner_text(":popover-open"), "overflows": page.evaluate(OVERFLOWS)}
    page.keyboard.press("Escape")
    return {**opened, "closes": page.locator(":popover-open").count() == 0}


page_file = Path(sys.argv[1]).resolve()
found = []
with sync_playwright() as playwright:
    # No name resolves, so the browser's own background requests go nowhere.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    for scheme, widths in [("light", [1400, 900]), ("dark", [500, PHONE])]:
        page = browser.new_page(color_scheme=scheme, offline=True)
        page.set_default_timeout(120_000)
        requests = []
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(page_file.as_uri())
        overflows = []
        for width in widths:
            page.set_viewport_size({"width": width, "height": 800})
            overflows += [width] if page.evaluate(OVERFLOWS) else []
        view = {**page.evaluate(INSPECT), "overflows": overflows, "requests": len(requests)}
        found.append({**view, "opened": open_by_keyboard(page)})
print(json.dumps(found))
