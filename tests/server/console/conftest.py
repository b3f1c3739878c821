"""The console in Chromium, served on SQLite. A test marked `everywhere` also runs on PostgreSQL and with a worker.

With CONSOLE_TESTS=everywhere they all do.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from signoff.server import create_app
from tests.server.console import bank
from tests.server.harness import serving
from tests.workers.process import Process

UNUSED_FEATURES = [
    # Each window would start three more renderers, which cost as much as the page itself.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    # Playwright turns these off too, but this list takes the place of its own.
    *("NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch", "AimEnabled", "LensOverlay"),
    *("MediaRouter", "Translate", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding"),
    *("DestroyProfileOnBrowserClose", "AvoidUnnecessaryBeforeUnloadCheckSync", "AvoidCorsURLLoaderRestartOnRedirect"),
]
FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-first-run", "--disable-gpu", "--enable-features=NetworkServiceInProcess2"),
    f"--disable-features={','.join(UNUSED_FEATURES)}",
]
QUICKER_POLLS = """{
    const later = setTimeout;
    window.setTimeout = (action, ms, ...rest) => later(action, ms === 2000 ? 500 : ms, ...rest);
}"""
"""Lists refresh every two seconds, and many tests wait for that."""
expect.set_options(timeout=20_000)


def pytest_generate_tests(metafunc):
    if "served" in metafunc.fixturenames:
        marked = metafunc.definition.get_closest_marker("everywhere") or os.environ.get("CONSOLE_TESTS") == "everywhere"
        metafunc.parametrize("served", ["sqlite", "postgres", "postgres-workers"] if marked else ["sqlite"])


@pytest.fixture
def location(request, served):
    return request.getfixturevalue("sqlite_database" if served == "sqlite" else "postgres_database")


@pytest.fixture
def pipeline(location):
    bank.install(location)
    return bank.make_pipeline(location)


@pytest.fixture
def url(request, pipeline, location, served, tmp_path):
    workers = served == "postgres-workers"
    if workers:
        arguments = ["--db", location, "--app", str(Path(__file__).with_name("worker_app.py")), "worker"]
        (log := tmp_path / "worker.log").touch()
        worker = Process(arguments, {"BANK_DATABASE": location}, log)
        request.addfinalizer(lambda: (worker.kill(), worker.wait()))
    with serving(create_app(pipeline, workers=workers), timeout_graceful_shutdown=0) as url:
        yield url


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("The console's tests need chromium on PATH.")
    return path


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which other modules' tests must not find
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser, url):
    """Open the console as a person, in a new browser or `beside` a page.

    No page may throw, break its policy or load anything from elsewhere.
    """
    contexts, faults = [], []

    def open_page(client, path="inbox", beside=None, **options):
        contexts.append(beside.context if beside else browser.new_context(**{"locale": "en-US", **options}))
        page = contexts[-1].new_page()
        page.add_init_script(QUICKER_POLLS)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: re.search("Policy|Trusted|TypeError", line.text) and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(f"{url}/#token={client.token}" if client else url)
        if client:
            expect(page.locator("main h1")).to_be_visible()
            # The first page stays until the one asked for has loaded, and what a test did to it would be lost.
            page.locator("main > *").evaluate("first => { first.dataset.old = '' }")
            page.evaluate("path => { location.hash = path }", f"#/{path}")
            expect(page.locator("main > [data-old]")).to_have_count(0)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
