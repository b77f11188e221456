"""Drives the system's Firefox, which Playwright cannot, through its own Marionette protocol.

A message is its length, a colon and JSON. The commands are those of WebDriver.
"""

import base64
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

PATIENCE_SECONDS = 120
# Keeps Firefox from calling home, and has it choose a free port.
_PREFERENCES = {
    "marionette.port": 0,
    # So that JSON is shown as text, as in Chromium.
    "devtools.jsonview.enabled": False,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


@contextmanager
def open_firefox(profile):
    """Start a headless Firefox with its profile in an empty folder, or skip the test."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on PATH")
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in _PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, **quiet) as process:
        try:
            port = profile / "MarionetteActivePort"
            wait_until(lambda: port.exists() and port.read_text())
            address = ("127.0.0.1", int(port.read_text()))
            with (
                socket.create_connection(address, PATIENCE_SECONDS) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "Firefox took too long"
        time.sleep(0.05)


class Firefox:
    """One tab. Its methods are named as those of Playwright's page, and take CSS selectors."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession")

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._receive()
        assert error is None, f"{command}: {error['message']}"
        return result.get("value", result)

    def goto(self, url):
        self.send("Navigate", url=url)

    def go_back(self):
        self.send("Back")

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[], sandbox=None)

    def click(self, selector):
        self.send("ElementClick", id=self._find(selector))

    def fill(self, selector, text):
        self.send("ElementClear", id=self._find(selector))
        self.send("ElementSendKeys", id=self._find(selector), text=text)

    def set_input_files(self, selector, path):
        self.send("ElementSendKeys", id=self._find(selector), text=str(path))

    def input_value(self, selector):
        return self.send("GetElementProperty", id=self._find(selector), name="value")

    def inner_text(self, selector):
        return self.send("GetElementProperty", id=self._find(selector), name="innerText")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("TakeScreenshot", full=True)))

    def pdf(self, path):
        """Print on Letter paper."""
        path.write_bytes(base64.b64decode(self.send("Print")))

    def _find(self, selector):
        self.send("SetTimeouts", implicit=1000 * PATIENCE_SECONDS)
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        return element

    def _receive(self):
        digits = b""
        while (byte := self._stream.read(1)).isdigit():
            digits += byte
        return json.loads(self._stream.read(int(digits)))
