"""A minimal WebDriver client for headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import pytest

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1440,1330"
)


class WebDriverSession:
    def __init__(self, url):
        self.url = url

    def send_command(self, path, body=None, method="POST"):
        data = json.dumps(body or {}).encode() if method == "POST" else None
        request = Request(self.url + path, data, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)["value"]

    def open_url(self, url):
        self.send_command("/url", {"url": url})

    def evaluate_script(self, expression):
        script = f"const $ = (s) => document.querySelector(s); return {expression}"
        return self.send_command("/execute/sync", {"script": script, "args": []})

    def wait_until(self, expression, timeout_s=30):
        deadline = time.monotonic() + timeout_s
        while not (value := self.evaluate_script(expression)):
            assert time.monotonic() < deadline, expression
            time.sleep(0.05)
        return value

    def find_element(self, selector):
        return self.send_command("/element", {"using": "css selector", "value": selector})

    def click_element(self, selector):
        (element,) = self.find_element(selector).values()
        self.send_command(f"/element/{element}/click")

    def drag_pointer(self, selector, from_px, to_px):
        def build_move_action(x):
            return {"type": "pointerMove", "origin": self.find_element(selector), "x": x, "y": 0}

        actions = [
            build_move_action(from_px),
            {"type": "pointerDown", "button": 0},
            build_move_action((from_px + to_px) // 2),
            build_move_action(to_px),
            {"type": "pointerUp", "button": 0},
        ]
        pointer = {"type": "pointer", "id": "mouse", "actions": actions}
        self.send_command("/actions", {"actions": [pointer]})

    def get_console_errors(self):
        entries = self.send_command("/se/log", {"type": "browser"})
        return [entry["message"] for entry in entries if entry["level"] == "SEVERE"]


@contextmanager
def launch_chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    flags = CHROMIUM_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0)
    with subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"successfully on port (\d+)", line) for line in process.stdout)
            port = next(filter(None, matches))[1]
            browser = WebDriverSession(f"http://127.0.0.1:{port}/session")
            capabilities = {
                "goog:chromeOptions": {"binary": binary, "args": flags},
                "goog:loggingPrefs": {"browser": "ALL"},
            }
            session = browser.send_command("", {"capabilities": {"alwaysMatch": capabilities}})
            browser.url += f"/{session['sessionId']}"
            try:
                yield browser
            finally:
                browser.send_command("", method="DELETE")
        finally:
            process.terminate()
