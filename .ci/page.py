"""Opens report pages in Chromium. Each must load by itself, fit the window, and draw its numbers."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

NANOS = {"ns": 1.0, "µs": 1e3, "ms": 1e6, "s": 1e9}
COMMANDS = [
    "sim --workers 50 --load 0.9 --chaos --chaos-every 2s",
    "sim --workers 50 --load 0.5,0.9 --policy adaptive,random",
    "sim --workers 50 --load 0.5,0.8,0.9 --policy adaptive,sparrow",
    "sim --workers 10 --in-flight 80,400 --task sleep:exp:1ms --task sleep:exp:10ms --rtt 1ms,2ms",
    "sim --workers 20 --policy all --rate 90,99 --task sleep:9ms --task sleep:mix:2%=1s,98%=5ms",
    "bench --rate 5k --warmup 200ms --duration 1s",
]


def nanos(text: str) -> float:
    number, _, unit = text.strip().partition(" ")
    return float(number) * NANOS.get(unit, 0.0)


def drawn_p99(page: Page) -> float:
    """Reads the first curve where it crosses p99, by the axes' own labels."""
    labels = page.eval_on_selector_all(
        "#percentiles text",
        "all => all.map(t => [t.textContent.trim(), +t.getAttribute('x'), +t.getAttribute('y')])",
    )
    x = next(x for text, x, _ in labels if text == "p99")
    ticks = [(y, nanos(text)) for text, _, y in labels if text[:1].isdigit()]
    curve = page.get_attribute("#percentiles polyline[stroke='#0072B2']", "points") or ""
    points = [[int(part) for part in point.split(",")] for point in curve.split()]
    y = min(points, key=lambda point: abs(point[0] - x))[1]
    (low_y, low), (high_y, high) = ticks[0], ticks[-1]
    along = (y - low_y) / (high_y - low_y)
    if any("log scale" in text for text, _, _ in labels):
        return float(low * (high / low) ** along)
    return float(low + (high - low) * along)


def check(page: Page, command: str, folder: Path) -> None:
    html, report = folder / "r.html", folder / "r.json"
    flags = [*command.split(), "--html", str(html), "--json", str(report)]
    subprocess.run([sys.argv[1], *flags], check=True, stdout=subprocess.DEVNULL)
    response = json.loads(report.read_text())["runs"][0]["job_response_us"]

    complaints: list[str] = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: complaints.append(request.url))
    page.goto(html.as_uri())
    assert complaints == [html.as_uri()], complaints

    row = page.locator("details tr", has_text="job response").first.locator("td")
    shown = nanos(row.all_text_contents()[4])
    assert math.isclose(shown, response["p99"] * 1e3, rel_tol=0.006), (shown, response)
    # The nearest point of the curve is a little to one side of p99.
    drawn = drawn_p99(page)
    assert response["p90"] * 0.98 < drawn / 1e3 < response["p999"] * 1.02, (drawn, response)
    if command.startswith("sim"):
        assert math.isclose(drawn, response["p99"] * 1e3, rel_tol=0.05), (drawn, response)

    page.set_viewport_size({"width": 1100, "height": 800})
    clipped = page.eval_on_selector_all(
        ".scroll",
        "all => all.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)",
    )
    assert not clipped, clipped

    for width in [1280, 360]:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, width
    print(f"page: {command}: p99 is {response['p99']:.0f} µs, drawn at {drawn / 1e3:.0f}")


with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for each in COMMANDS:
        check(browser.new_page(), each, Path(scratch))
