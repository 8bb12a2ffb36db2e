"""The native API, through a real web server on a personal cluster."""

import os
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually
from qyard import JobOptions
from qyard.model import bounds
from webs import events, ok, refusal

JOBS = "/api/v1/jobs"


@pytest.fixture
def http(served):
    return served.web.http


def submit(http, **job):
    return ok(http.post(JOBS, json=job), 201)["id"]


def test_a_job_runs_in_its_users_home_with_nothing_of_the_web_process(served, http):
    job = submit(http, script='\ufeff#!/bin/sh\r\npwd; echo "$1"; env\r\n', arguments=["a b"])
    assert served.ended(job).state == "completed"

    where, argument, *variables = ok(http.get(f"{JOBS}/{job}/log"))["text"].splitlines()

    assert (where, argument) == (str(served.user_home), "a b")
    assert f"HOME={served.user_home}" in variables
    assert not [each for each in variables if each.startswith("OF_THE_WEB_PROCESS")]
    assert ok(http.get(f"{JOBS}/{job}")) == served.json("jobs", job)[0]
    assert ok(http.get(f"{JOBS}/{job}/history"))["events"] == served.json("history", job)
    assert ok(http.get(f"{JOBS}/{job}/script"))["arguments"] == ["a b"]
    assert set(ok(http.get(f"{JOBS}/{job}/environment"))["environment"]) == {
        *("HOME", "USER", "LOGNAME", "SHELL", "PATH")
    }


def test_jobs_are_listed_by_the_page_and_controlled(served, http):
    batch = [{"command": ["true"], "name": f"Page-{n}", "hold": True} for n in range(5)]
    batch[4] |= {"array": "1-1000", "memory": "10M", "time_limit": "1h30m"}
    ids = ok(http.post(f"{JOBS}/batch", json={"jobs": batch}), 201)["ids"]

    def listed(**query):
        page = ok(http.get(JOBS, params={"search": "page-", **query}))
        return [each["id"] for each in page["jobs"]], page["total"]

    assert listed(limit=2, offset=1) == ([ids[3], ids[2]], 5)
    assert listed(limit=1, order="oldest") == ([ids[0]], 5)
    assert ok(http.delete(f"{JOBS}/{ids[0]}"))["tasks"] == 1
    assert ok(http.post(f"{JOBS}/{ids[4]}_[1-10]/cancel"))["tasks"] == 10
    assert listed(state="cancelled,failed") == ([ids[4], ids[0]], 2)
    array = ok(http.get(f"{JOBS}/{ids[4]}"))
    assert array["tasks"] == {"cancelled": 10, "pending": 990}
    assert (array["memory"], array["time_limit"]) == (10 << 20, 5400)
    assert ok(http.get(f"{JOBS}/{ids[4]}/tasks?state=pending"))["jobs"][0]["reason"] == "held"
    ok(http.patch(f"{JOBS}/{ids[1]}", json={"name": "renamed", "cpus": 2}))
    ok(http.post(f"{JOBS}/{ids[1]}/release"))
    ended = served.ended(ids[1])
    assert (ended.spec.name, ended.cpus, ended.state) == (b"renamed", 2, "completed")
    assert "ended" in refusal(http.delete(f"{JOBS}/{ids[1]}"), 409)


def test_a_batch_is_taken_whole_or_not_at_all_and_a_repeat_queues_nothing(served, http):
    good = {"command": ["true"], "hold": True, "name": "once"}

    refusal(http.post(f"{JOBS}/batch", json={"jobs": [good, good | {"queue": "none"}]}), 400)
    keyed = [http.post(JOBS, json=good, headers={"Idempotency-Key": "k"}) for _ in range(2)]

    assert ok(keyed[0], 201) == ok(keyed[1], 201)
    assert ok(http.get(JOBS, params={"name": "once"}))["total"] == 1
    other = http.post(JOBS, json=good | {"name": "another"}, headers={"Idempotency-Key": "k"})
    assert ok(other, 201)["id"] != ok(keyed[0], 201)["id"]


def test_options_are_those_of_the_command_and_can_be_taken_back(served, http):
    first = submit(http, command=["true"], hold=True)
    node = served.client.status().nodes[0].name
    words = ("--on", node, "--nodes", "1", "--afterok", first, "--singleton", "--comment", "why")
    typed = served.task(served.submit(*words, "--", "true")).spec
    options = {"on": [node], "nodes": 1, "afterok": [first], "singleton": True, "comment": "why"}
    job = submit(http, command=["true"], **options)

    for field in ("nodes", "layout", "dependencies", "labels"):
        assert getattr(served.task(job).spec, field) == getattr(typed, field)
    ok(http.patch(f"{JOBS}/{job}", json={"afterok": [], "time_limit": "unlimited"}))
    assert served.ended(job).state == "completed"


def test_the_document_has_the_options_of_python_and_every_key_of_the_status(http):
    schemas = ok(http.get("/api/v1/openapi.json"))["components"]["schemas"]

    assert schemas["JobChanges"]["properties"].keys() <= JobOptions.__annotations__.keys()
    assert schemas["StatusView"]["properties"].keys() == ok(http.get("/api/v1/status")).keys()


def test_only_the_dashboards_routes_are_marked_as_internal(http):
    paths = ok(http.get("/api/v1/openapi.json"))["paths"]
    marked = {path for path in paths if any("x-internal" in it for it in paths[path].values())}

    assert marked == {path for path in paths if path.startswith("/api/v1/overview")} != set()


def test_directives_that_are_not_read_are_named(http):
    job = {"script": "#!/bin/sh\n#SBATCH --mem=1G\ntrue\n", "hold": True}
    assert "slurm directives" in ok(http.post(JOBS, json=job), 201)["warnings"][0]


def test_a_name_that_is_not_utf8_is_listed_as_the_command_lists_it(served, http):
    job = served.submit("--hold", "--name", b"<b>\xff\n", "--", "true")
    assert os.fsencode(ok(http.get(f"{JOBS}/{job}"))["name"]) == b"<b>\xff\n"


def test_events_and_output_stream_as_they_happen(served, http):
    script = "printf 'caf\\303'; until [ -e go ]; do sleep .02; done; printf '\\251\\n'"
    job = submit(http, script=script, hold=True)
    with (
        http.stream("GET", "/api/v1/events", params={"job": job}) as changes,
        http.stream("GET", f"{JOBS}/{job}/log/stream") as log,
    ):
        ok(http.post(f"{JOBS}/{job}/release"))
        pieces = events(log)
        assert next(pieces)[1]["text"] == "caf"
        (served.user_home / "go").touch()

        assert [(name, data.get("text")) for name, data in pieces] == [
            ("log", "é\n"),
            ("end", None),
        ]
        happened = [data.get("event", name) for name, data in events(changes)]
    assert [each for each in happened if each != "held"] == [
        *("submitted", "released", "started", "ended", "end")
    ]
    assert ok(http.get(f"{JOBS}/{job}/log?limit=4"))["next_offset"] == 3
    assert ok(http.get(f"{JOBS}/{job}/log?offset=-3"))["text"] == "é\n"


def test_streams_are_limited_and_a_closed_one_frees_its_place(served):
    http = served.web.client(served.web.token)

    def opened():
        response = http.send(http.build_request("GET", "/api/v1/events"), stream=True)
        return response if response.status_code == 200 else response.close()

    streams = [eventually(opened, "a place") for _ in range(bounds.HTTP_STREAMS_PER_USER)]
    assert "streams open" in refusal(http.get("/api/v1/events"), 429)
    streams.pop().close()
    eventually(opened, "a free place")
    http.close()


def test_the_cluster_has_the_json_of_its_commands(served, http):
    served.ok("qyard", "reserve", "create", "later", "--start", "+9d", "--time", "1h")
    (node,) = served.json("node")

    assert ok(http.get("/api/v1/nodes"))["nodes"] == [node]
    assert ok(http.get("/api/v1/queues"))["queues"] == served.json("queue")
    assert ok(http.get("/api/v1/reservations/later")) == served.json("reserve")[0]
    assert ok(http.get("/api/v1/accounts"))["accounts"] == served.json("account")
    assert ok(http.get("/api/v1/status")) == served.json("status")
    served.client.remove_reservation("later")
    drained = ok(http.post(f"/api/v1/nodes/{node['name']}/drain", json={"note": "fan"}))
    assert (drained["state"], drained["note"]) == ("drained", "fan")
    assert ok(http.post(f"/api/v1/nodes/{node['name']}/resume"))["state"] == "up"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", f"{JOBS}/999999", None, 404, "no job 999999"),
        ("GET", f"{JOBS}/999999/tasks", None, 404, "no job 999999"),
        ("GET", f"{JOBS}/twelve", None, 400, "twelve"),
        ("GET", f"{JOBS}?stat=running", None, 400, "did you mean state"),
        ("GET", f"{JOBS}?state=resting", None, 400, "resting"),
        ("GET", f"{JOBS}?limit=100000", None, 400, "limit"),
        ("GET", "/api/v1/queues/bacth", None, 404, "did you mean batch"),
        ("GET", "/api/v2/jobs", None, 404, "no route"),
        ("GET", "/static/%2e%2e/app.py", None, 404, "no route"),
        ("PUT", JOBS, None, 405, "no route PUT"),
        ("POST", JOBS, b"", 400, "either a command"),
        ("POST", JOBS, b'{"command": "true"}', 400, "command"),
        ("POST", JOBS, b'{"command": ["true"], "cpu": 1}', 400, "unknown field `cpu`"),
        ("POST", JOBS, b'{"command": ["true"], "cpus": 99}', 400, "99"),
        ("POST", JOBS, b'{"command": ["true"], "memory": 8}', 400, "a number counts bytes"),
        ("POST", JOBS, b'{"command": ["true"], "afterok": ["first"]}', 400, "not a job id"),
        ("POST", JOBS, b'{"command": ["true"], "nodes": ["n1"]}', 400, "at `nodes`"),
        ("POST", JOBS, b'{"command": ["\xff"]}', 400, "bad body"),
        pytest.param("POST", JOBS, b"[" * 100_000, 400, "bad body", id="nested"),
    ],
)
def test_a_mistake_gets_its_status_and_names_its_cause(http, method, path, body, status, cause):
    assert cause in refusal(http.request(method, path, content=body), status)


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(served):
    url = served.web.http.base_url
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(
            f"POST {JOBS} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {served.web.token}\r\n"
            f"Content-Length: {bounds.HTTP_BODY_BYTES + 1}\r\n\r\n".encode()
        )
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")
    chunks = (b" " * bounds.MIB for _ in range(9))
    assert "larger than 8M" in refusal(
        served.web.client(served.web.token).post(JOBS, content=chunks), 413
    )


def test_metrics_follow_what_happens(served, http):
    def scrape():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(it.name, *it.labels.values()): it.value for f in families for it in f.samples}

    served.client.create_queue("counted", {})
    script = 'until [ -e counted ]; do sleep .02; done; exit "$QYARD_TASK_INDEX"'
    job = submit(http, script=script, array="0-2", queue="counted", hold=True)
    before = scrape()
    ok(http.post(f"{JOBS}/{job}/release"))
    eventually(lambda: scrape()["qyard_jobs", "counted", "running"] == 2)
    assert scrape()["qyard_jobs", "counted", "pending"] == 1
    (served.user_home / "counted").touch()
    assert served.client.wait([job], 60)
    after = scrape()

    assert before["qyard_jobs", "counted", "pending"] == 3
    assert before["qyard_jobs_ended_total", "counted", "failed"] == 0
    assert (
        after["qyard_jobs", "counted", "pending"] == after["qyard_jobs", "counted", "running"] == 0
    )
    for name in ("jobs_submitted_total", "jobs_started_total", "job_wait_seconds_count"):
        assert after[f"qyard_{name}", "counted"] == 3
    assert after["qyard_jobs_ended_total", "counted", "failed"] == 2
    assert (after["qyard_cpus", "free"], after["qyard_nodes", "up"]) == (2, 1)
    assert after["qyard_commit_seconds_count",] > before["qyard_commit_seconds_count",]
