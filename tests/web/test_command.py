"""`qyard web` itself."""

import socket
import ssl

from harness import PATIENCE, require_program
from webs import Web, events, ok, serving


def test_mistakes_are_named(served):
    def complaint(*options):
        return served.fails("qyard", "web", *options)

    assert "is taken" in complaint("--port", served.web.http.base_url.port)
    assert "No such file" in complaint("--certificate", "none.pem")
    without = "import sys; sys.modules['uvicorn'] = None; import qyard.__main__"
    assert "pip install '.[web]'" in served.fails("python", "-c", without, "web")
    assert "personal cluster" in served.fails("qyard", "token", "--user", "someone")
    assert "lifetime" in served.fails("qyard", "token", "--lifetime", "1000d")


def test_it_speaks_https_and_stops_with_a_stream_open(served):
    require_program("openssl")
    served.ok(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "web.key", "-out", "web.crt"),
    )
    trust = {"verify": ssl.create_default_context(cafile=served.directory / "web.crt")}
    with serving(served, "--certificate", "web.crt", "--key", "web.key", client=trust) as web:
        assert web.link.startswith("https://127.0.0.1:")
        assert ok(web.http.get("/api/v1/me"))["role"] == "manager"
        with web.http.stream("GET", "/api/v1/events") as stream:
            web.process.terminate()
            assert stream.read().startswith(b": open")
    assert web.token not in web.log


def test_a_connection_without_a_whole_request_is_closed_and_a_stream_is_not(served):
    hasty = "from qyard.model import bounds; bounds.HTTP_HEADER_SECONDS = 2; import qyard.__main__"
    job = served.submit("--hold", "--", "true")
    with served.popen("python", "-c", hasty, "web", "--port", "0", text=True) as process:
        try:
            web = Web(process.stdout.readline().strip())
            with (
                web.http.stream("GET", f"/api/v1/events?job={job}") as stream,
                socket.create_connection(("127.0.0.1", stream.url.port), PATIENCE) as slow,
            ):
                slow.sendall(b"GET / HTTP/1.1\r\nHost: ")
                assert slow.recv(1) == b""
                served.client.cancel(job)
                assert list(events(stream))[-1][0] == "end"
            web.close()
        finally:
            process.kill()
