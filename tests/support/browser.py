"""Opening a page in headless Chromium, with no network."""

import os
import re
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
MARKUP = "</script><script>console.error(1)</script><a href=x>&amp; $\\alpha$"
"""Text that would break a page, or change, if it were taken for anything but text."""

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --enable-logging=stderr --dump-dom"
)


class Page(HTMLParser):
    """A page once its scripts have run: its `texts`, its drawn `lines`, its `console`."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.tags, self.lines = [], [], []
        as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
            offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
            command = [CHROMIUM, *_FLAGS.split(), *offline, *as_root, path.as_uri()]
            done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
        messages = re.findall(r":CONSOLE.*", done.stderr)
        self.console = [line for line in messages if "source: chrome://" not in line]
        self.feed(done.stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if dict(attributes).get("class") == "js-line":
            self.lines.append(dict(attributes)["d"])

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.texts.append(data)
