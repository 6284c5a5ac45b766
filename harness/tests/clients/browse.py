"""Opens a page in headless Chromium, light and dark, wide and narrow, and prints what it found as JSON."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

INSPECT = """() => ({
    overflows: document.documentElement.scrollWidth > innerWidth,
    background: getComputedStyle(document.body).backgroundColor,
    scripts: document.scripts.length,
    pictures: [...document.querySelectorAll('svg')].filter(svg => svg.getBBox().width > 0).length,
    text: document.body.innerText,
})"""

page_file = Path(sys.argv[1]).resolve()
found = []
with sync_playwright() as playwright:
    # No name resolves, so the browser's own background requests go nowhere.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    for scheme, width in [("light", 1000), ("dark", 360)]:
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}, offline=True)
        requests = []
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(page_file.as_uri(), timeout=120_000)
        found.append({**page.evaluate(INSPECT), "requests": len(requests)})
        page.screenshot(path=page_file.with_name(f"{scheme}.png"), full_page=True, timeout=120_000)
print(json.dumps(found))
