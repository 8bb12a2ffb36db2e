"""A real `qyard web`, and talking to it."""

import json
import signal
from contextlib import contextmanager

import httpx

from harness import PATIENCE


class Web:
    def __init__(self, link, process=None, **options):
        self.link, self.process, self._options = link, process, options
        self.url, _, self.token = link.partition("#token=")
        self._clients = []
        self.http = self.client(self.token)

    def client(self, token=None, **headers):
        """With that token, or with none."""
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        options = {"verify": False, "trust_env": False, "timeout": PATIENCE} | self._options
        self._clients.append(httpx.Client(base_url=self.url, headers=headers, **options))
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()


@contextmanager
def serving(shell, *options, client=None, **popen):
    """Fails the test if the server does not stop at an interrupt, or logs a traceback."""
    with shell.popen("qyard", "web", "--port", "0", *options, text=True, **popen) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            web = Web(link, process, **client or {})
            yield web
            web.close()
            process.send_signal(signal.SIGTERM)
            web.log = process.communicate(timeout=PATIENCE)[1]
            assert "Traceback" not in web.log, web.log
        finally:
            process.kill()


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response, status):
    """The message of the native API."""
    return ok(response, status)["error"]["message"]


def events(response):
    """The names and data of a stream."""
    assert response.status_code == 200, response.read()
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))
