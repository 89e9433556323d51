"""A real TensorBoard on loopback, and a headless Chromium that can reach nothing else.

with tensorboard(log_dir) as board, chromium() as browser:
    page = open_page(browser, board.url + "#scalars")
"""

import contextlib
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import sync_playwright

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 60

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]
# Blocking the import shows that a plugin needs no TensorFlow, and halves the time to start.
_WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; "
_MAIN = "from tensorboard.main import run_main; run_main()"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Board:
    url: str
    """With the path prefix and a final slash."""
    pid: int

    def get(self, route, **query):
        address = f"{self.url}{route}?{urllib.parse.urlencode(query)}"
        with _direct.open(address, timeout=PATIENCE_SECONDS) as response:
            body = response.read()
            # XProf compresses whether it is asked to or not.
            return gzip.decompress(body) if response.headers["Content-Encoding"] == "gzip" else body

    def json(self, route, **query):
        return json.loads(self.get(route, **query))


def wait_for(find, what):
    """The first true value that `find` returns. TensorBoard loads its runs in the background."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return found


@contextlib.contextmanager
def tensorboard(log_dir, *, fast=True, path_prefix="", tensorflow=False):
    """Serves `log_dir` on a free port with the fast loader or the Python one."""
    command = [
        sys.executable,
        "-c",
        _MAIN if tensorflow else _WITHOUT_TENSORFLOW + _MAIN,
        f"--logdir={log_dir}",
        f"--host={LOOPBACK}",
        "--port=0",
        f"--load_fast={str(fast).lower()}",
        f"--path_prefix={path_prefix}",
        "--reload_interval=1",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "tensorboard.log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "NO_GCE_CHECK": "true", "TMPDIR": scratch},
                start_new_session=True,
            )

        def address():
            text = log.read_text(errors="replace")
            assert process.poll() is None, f"TensorBoard stopped:\n{text}"
            return re.search(r"TensorBoard \S+ at (http://\S+) ", text)

        try:
            yield Board(wait_for(address, "TensorBoard to start")[1], process.pid)
        finally:
            # The group holds TensorBoard and the fast loader's data server.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def chromium():
    """A Playwright browser."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on PATH. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def open_page(browser, url, **context_options):
    """Opens `url` in a fresh context, which takes options such as `color_scheme="dark"`."""
    options = {"viewport": {"width": 1500, "height": 1000}, **context_options}
    page = browser.new_context(**options).new_page()
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto(url)
    return page


def screenshot(page, name):
    """Saves a picture of the page in the directory that SCREENSHOT_DIR names, if it is set."""
    if directory := os.environ.get("SCREENSHOT_DIR"):
        page.screenshot(path=Path(directory, f"{name}.png"))
