"""Schemathesis against both OpenAPI documents. QYARD_FUZZ_EXAMPLES makes it run longer."""

import os

import pytest

from harness import PATIENCE
from webs import ok

EXAMPLES = os.environ.get("QYARD_FUZZ_EXAMPLES")


@pytest.fixture(scope="module")
def stopped(served):
    """With a job that has run and one that waits. Nothing that is made up will run or be mailed."""
    job = {"command": ["echo", "hello"]}
    served.ended(ok(served.web.http.post("/api/v1/jobs", json=job), 201)["id"])
    served.client.edit_queue("batch", {"started": False})
    served.client.configure("sendmail", "/bin/true")
    ok(served.web.http.post("/api/v1/jobs", json=job | {"array": "1-9"}), 201)
    served.ok("qyard", "reserve", "create", "later", "--start", "+9d", "--time", "1h")
    return served


@pytest.mark.timeout(0 if EXAMPLES else 300)
@pytest.mark.parametrize("document", ["api/v1/openapi.json", "openapi/v3"])
def test_no_request_gets_a_server_error_or_a_reply_unlike_the_document(stopped, document):
    web = stopped.web
    with stopped.popen(
        *("schemathesis", "run", web.url + document, "--url", web.url, "--no-color"),
        *("--header", f"Authorization: Bearer {web.token}"),
        *("--checks", "not_a_server_error,response_schema_conformance"),
        *("--phases", "examples,coverage,fuzzing" if EXAMPLES else "fuzzing"),
        *("--max-examples", EXAMPLES or 6, "--generation-deterministic"),
        *("--suppress-health-check", "all", "--request-timeout", PATIENCE),
        *("--exclude-path-regex", "/(events|stream)$"),  # They have no end.
        text=True,
    ) as fuzzer:
        report = "".join(fuzzer.communicate())
    print(report)
    assert fuzzer.returncode == 0
