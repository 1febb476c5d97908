"""Uses the dashboard of a real fleet in Chromium, as a person would.

Usage: web.py SPADGER [FOLDER]. Screenshots go to FOLDER, if one is given.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

SPADGER = str(Path(sys.argv[1]).resolve())
SHOTS = Path(sys.argv[2]) if len(sys.argv) > 2 else None
MARKUP = "<img src=x onerror=alert(1)>"


class Fleet:
    """Processes on loopback, which end with `stack`."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.env = {**os.environ, "XDG_CONFIG_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
        self.scheduler = self.start("scheduler", "--listen", "127.0.0.1:0")
        self.address = last_word(self.scheduler)
        self.env["SPADGER_CONNECT"] = self.address

    def start(self, *words: str, **env: str) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            [SPADGER, *words],
            cwd=self.folder,
            env={**self.env, **env},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def run(self, *words: str) -> str:
        return self.start(*words).communicate(timeout=120)[0].strip()

    def add_workers(self) -> None:
        for number in range(1, 7):
            flags = ["--slots", "8", "--allow-commands", "--name", f"node-{number}"]
            self.start("worker", "--join", self.address, *flags, NAP="1" if number == 4 else "0.1")
        last_word(self.start("keeper", "--join", self.address, "--dir", "store"))
        self.run("status", "--wait-for-workers", "6")


def last_word(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    return process.stdout.readline().split()[-1]


@contextmanager
def visit(browser: Browser, url: str) -> Iterator[Page]:
    """Opens a page, which must raise no error and load nothing from elsewhere."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    complaints: list[str] = []
    requests: list[str] = []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not [it for it in complaints if "Failed to load resource" not in it], complaints
    assert all(it.startswith(url.split("?")[0]) for it in requests), requests


def look(page: Page, name: str) -> None:
    """Checks that a view fits a phone as well as a laptop, and follows the colour scheme."""
    backgrounds = set()
    for width, is_dark in [(360, True), (1280, True), (1280, False)]:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme="dark" if is_dark else "light")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, width)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if SHOTS:
            shot = SHOTS / f"{name}-{width}{'-dark' * is_dark}.png"
            page.screenshot(path=shot, full_page=True)
    assert len(backgrounds) == 2, backgrounds


def tab(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def check_empty(page: Page) -> None:
    expect(page.locator("main")).to_contain_text("There are no workers")
    look(page, "empty")
    for name, text in [("Tenants", "No tenant"), ("Jobs", "There are no jobs")]:
        tab(page, name)
        expect(page.locator(".empty")).to_contain_text(text)


def check_live(page: Page, fleet: Fleet) -> None:
    fleet.run("keygen", "ann.key", "--tenant", "ann", "--max-slots", "16")
    load = ["--rate", "600", "--task", "sleep:exp:10ms", "--duration", "10m"]
    fleet.start("bench", *load)
    naps = [str(number) for number in range(9000)]
    fleet.start("run", "--name", "resize", "--key", "ann.key", "sleep $NAP #", ":::", *naps)
    tab(page, "Overview")
    expect(page.locator("#heat rect[fill='#D55E00']").first).to_be_visible()
    expect(page.locator(".legend", has_text="busy")).to_contain_text("1 slow")
    look(page, "overview")

    page.get_by_role("button", name="Pause").click()
    paused = page.inner_html("main")
    page.wait_for_timeout(2500)
    assert page.inner_html("main") == paused
    page.get_by_role("button", name="Pause").click()

    tab(page, "Workers")
    expect(page.locator("tr", has_text="node-4").locator(".tag")).to_have_text("slow")
    look(page, "workers")
    # What is being typed outlives the updates.
    page.get_by_label("Find").press_sequentially("node-2", delay=400)
    page.keyboard.press("Enter")
    expect(page.locator("td", has_text="node-")).to_have_count(1)

    tab(page, "Tenants")
    expect(page.locator("tr", has_text="ann")).to_contain_text("16 slots")
    look(page, "tenants")


def check_jobs(page: Page, fleet: Fleet) -> str:
    command = f"sleep $NAP; echo '{MARKUP}'; test {{}} != 77 -o -e {fleet.folder}/mended"
    numbers = [str(number) for number in range(1, 401)]
    first = fleet.run("submit", "--name", MARKUP, command, ":::", *numbers)
    second = fleet.run("submit", "--name", "merge", "--after", first, "sleep", ":::", "600")
    fleet.run("wait", first)
    tab(page, "Jobs")
    expect(page.locator("tr", has_text="merge")).to_contain_text(f"after {first}")
    look(page, "jobs")

    page.locator("tr", has_text="merge").get_by_role("link", name=first).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#timeline svg a")).to_have_count(400)
    expect(page.locator("main")).to_contain_text("node-4 is slow")
    look(page, "job")
    page.locator(".axis a").nth(1).click()
    expect(page.get_by_role("link", name="Show the whole job")).to_be_visible()
    assert 0 < page.locator("#timeline svg a").count() < 400

    page.get_by_label("Task").focus()
    page.keyboard.type("77\n")
    expect(page.locator("pre").last).to_have_text(MARKUP)
    expect(page.locator("main")).to_contain_text("exit status 1")
    assert page.locator("main img").count() == 0
    look(page, "task")

    (fleet.folder / "mended").touch()
    page.go_back()
    page.get_by_role("button", name="Retry").press("Enter")
    expect(page.locator("main p.dim").first).to_contain_text("succeeded")
    return second


def check_other_site(browser: Browser, fleet: Fleet, url: str, job: str) -> None:
    """A page of ours on another port, which knows the dashboard's address but not its token."""
    site = fleet.folder / "site"
    site.mkdir()
    base = url.split("?")[0]
    form = f"<form method=post action='{base}jobs/{job}/cancel'><button>Go</button></form>"
    (site / "index.html").write_text(form)
    handler = partial(SimpleHTTPRequestHandler, directory=str(site))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        context = browser.new_context()
        context.new_page().goto(url)
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        read = "url => fetch(url, {credentials: 'include'}).then(it => it.text(), () => 'refused')"
        assert page.evaluate(read, f"{base}api/jobs") == "refused"
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("needs the dashboard's token")
        context.close()
        server.shutdown()
    assert fleet.run("jobs", "--status", job) == "running"


def check_cancel(page: Page, fleet: Fleet, job: str) -> None:
    tab(page, "Jobs")
    page.get_by_role("link", name=job).first.click()
    page.once("dialog", lambda question: question.dismiss())
    page.get_by_role("button", name="Cancel").click()
    assert fleet.run("jobs", "--status", job) == "running"
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("main p.dim").first).to_contain_text("cancelled")


def check_losses(page: Page, fleet: Fleet, web: "subprocess.Popen[str]") -> None:
    tab(page, "Overview")
    fleet.scheduler.kill()
    expect(page.locator("main .alert")).to_contain_text("The fleet has been lost")
    look(page, "lost")
    fleet.start("scheduler", "--listen", fleet.address)
    expect(page.locator("h1")).to_have_text(re.compile("1 scheduler and 6 workers"))
    expect(page.locator("main .alert")).to_be_empty()

    web.send_signal(signal.SIGINT)
    assert web.wait() == 0
    expect(page.locator("#offline")).to_contain_text("does not answer")


def main() -> None:
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, ExitStack() as stack:
        fleet = Fleet(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        web = fleet.start("web", "--listen", "127.0.0.1:0")
        url = last_word(web)
        with visit(browser, url) as page:
            check_empty(page)
            fleet.add_workers()
            check_live(page, fleet)
            waiting_job = check_jobs(page, fleet)
            check_other_site(browser, fleet, url, waiting_job)
            check_cancel(page, fleet, waiting_job)
            check_losses(page, fleet, web)
    print("web: every view, order and loss is as it should be")


main()
