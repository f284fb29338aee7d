"""A minimal WebDriver BiDi client. Playwright cannot drive Debian's Firefox."""

import base64
import json
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

# Remote control already disables updates and telemetry. These disable the remaining background requests.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "services.settings.server": "data:,",
    "media.gmp-manager.updateEnabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
}
KEY_CODES = {"Enter": "\ue007", "Shift": "\ue008", "Escape": "\ue00c", "ArrowRight": "\ue014"}


class FirefoxPage:
    def __init__(self, connection):
        self._connection, self._command_ids = connection, count()
        self._send_command("session.new", capabilities={})
        self._context = self._send_command("browsingContext.getTree")["contexts"][0]["context"]

    def _send_command(self, method, **params):
        command_id = next(self._command_ids)
        self._connection.send(json.dumps({"id": command_id, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv(120))).get("id") != command_id:
            pass
        assert message["type"] == "success", message
        return message["result"]

    def open_url(self, url):
        self._send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate_script(self, expression):
        result = self._send_command(
            "script.evaluate",
            expression=f"(async () => JSON.stringify((await ({expression})) ?? null))()",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def wait_until(self, expression, timeout_s=60):
        deadline_s = time.monotonic() + timeout_s
        while not (value := self.evaluate_script(expression)):
            assert time.monotonic() < deadline_s, expression
            time.sleep(0.05)
        return value

    def press_key(self, chord):
        """Press a key or a chord, such as ``Shift+H``."""
        values = [KEY_CODES.get(key, key) for key in chord.split("+")]
        actions = [{"type": "keyDown", "value": value} for value in values]
        actions += [{"type": "keyUp", "value": value} for value in reversed(values)]
        source = {"type": "key", "id": "keyboard", "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[source])

    def capture_screenshot(self):
        result = self._send_command("browsingContext.captureScreenshot", context=self._context)
        return base64.b64decode(result["data"])


@contextmanager
def launch_firefox(executable, profile_directory):
    profile_directory.mkdir()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile_directory / "user.js").write_text("".join(lines))
    log_path = profile_directory / "output.log"
    command = [executable, "--headless", "--profile", profile_directory, "--remote-debugging-port", "0"]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while not (match := re.search(r"listening on (ws://\S+)\n", log_path.read_text())):
                assert process.poll() is None, log_path.read_text()
                time.sleep(0.1)
            with connect(f"{match[1]}/session", proxy=None, max_size=None, open_timeout=120) as connection:
                yield FirefoxPage(connection)
        finally:
            process.terminate()
