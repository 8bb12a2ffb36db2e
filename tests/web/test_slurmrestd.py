"""The routes of slurmrestd, and `scontrol token`."""

import pytest

from harness import eventually
from qyard.dialects.slurm.rest import RELEASES
from webs import ok

SLURM, DB = "/slurm/v0.0.45", "/slurmdb/v0.0.45"
SCRIPT = "#!/bin/sh\ntrue\n"


def number(value):
    return {"set": True, "infinite": False, "number": value}


@pytest.fixture(scope="module")
def http(served):
    line = served.dialect("slurm").ok("scontrol", "token", "lifespan=600")
    name, _, token = line.strip().partition("=")
    assert name == "SLURM_JWT"
    user = ok(served.web.http.get("/api/v1/me"))["user"]
    return served.web.client(**{"X-SLURM-USER-NAME": user, "X-SLURM-USER-TOKEN": token})


def submit(http, **job):
    return http.post(f"{SLURM}/job/submit", json={"job": {"script": SCRIPT} | job})


def shown(http, job):
    (record,) = ok(http.get(f"{SLURM}/job/{job}"))["jobs"]
    return record


def error(response, status):
    (found,) = ok(response, status)["errors"]
    return found


def test_every_version_answers_with_or_without_a_slash(http):
    for version in RELEASES:
        for path in ("ping", "ping/"):
            reply = ok(http.get(f"/slurm/{version}/{path}"))
            assert reply["meta"]["plugin"]["data_parser"] == f"data_parser/{version}"
            assert reply["pings"][0].get("responding") or reply["pings"][0]["pinged"] == "UP"
    assert "v0.0.45" in error(http.get("/slurm/v0.0.37/ping"), 404)["description"]


def test_a_job_runs_as_sbatch_would_run_it_and_stays_in_the_history(served, http):
    reply = submit(
        http,
        script='#!/bin/sh\necho "$A $1 $SLURM_JOB_NAME $SLURM_NTASKS $(pwd)"\nsrun true\nexit 3\n',
        argv=["script", "one"],
        name="probe",
        current_working_directory=str(served.directory),
        environment=["A=b=c"],
        tasks=2,
        time_limit=number(5),
        memory_per_node=64,
        standard_output="out-%j",
    )
    job = ok(reply)["job_id"]
    served.ended(job)

    assert served.read(f"out-{job}") == f"b=c one probe 2 {served.directory}\n"
    record = shown(http, job)
    assert (record["job_state"], record["state_reason"]) == (["FAILED"], "NonZeroExitCode")
    assert (record["time_limit"], record["memory_per_node"]) == (number(5), number(64))
    assert record["exit_code"]["return_code"] == number(3)
    (past,) = ok(http.get(f"{DB}/jobs/", params={"job_name": "probe", "state": "F"}))["jobs"]
    assert past == ok(http.get(f"{DB}/job/{job}"))["jobs"][0]
    assert past["state"]["current"] == ["FAILED"]
    assert [step["step"]["id"] for step in past["steps"]] == [f"{job}.batch", f"{job}.0"]
    assert {"type": "cpu", "name": "", "count": 2, "id": 1} in past["tres"]["allocated"]
    assert not ok(http.get(f"{DB}/jobs", params={"job_name": "probe", "state": "CD"}))["jobs"]
    assert ok(http.get(f"{SLURM}/diag/"))["statistics"]["jobs_failed"] >= 1


def test_a_job_is_changed_released_and_cancelled(served, http):
    job = ok(submit(http, script="#!/bin/sh\nsleep 600\n", hold=True))["job_id"]
    assert shown(http, job)["state_reason"] == "JobHeldUser"
    assert shown(http, job)["time_limit"]["infinite"]

    ok(http.post(f"{SLURM}/job/{job}", json={"name": "new", "time_limit": 90, "hold": False}))
    eventually(lambda: shown(http, job)["job_state"] == ["RUNNING"])

    assert (shown(http, job)["name"], shown(http, job)["time_limit"]) == ("new", number(90))
    assert job in [each["job_id"] for each in ok(http.get(f"{SLURM}/jobs/"))["jobs"]]
    assert "script" in error(http.post(f"{SLURM}/job/{job}", json={"script": "x"}), 400)["error"]
    assert not ok(http.delete(f"{SLURM}/job/{job}"))["warnings"]
    assert served.ended(job).state == "cancelled"
    assert ok(http.delete(f"{SLURM}/job/{job}"))["warnings"]
    assert error(http.delete(f"{SLURM}/job/999999"), 404)["error_number"] == 2017


def test_an_array_that_waits_is_one_record(http):
    job = ok(submit(http, array="1-500%4", hold=True))["job_id"]
    record = shown(http, job)
    assert (record["array_job_id"], record["array_task_string"]) == (number(job), "1-500%4")
    assert not record["array_task_id"]["set"]


def test_what_is_not_honoured_is_named_in_a_warning(http):
    job = {"script": "#!/bin/sh\n#SBATCH -n 9\ntrue\n", "network": "ib", "contiguous": True}
    job |= {"time_limit": {"number": 5}}
    warnings = ok(submit(http, **job, hold=True, x11=[], deadline=0))["warnings"]
    names = {each["description"].partition(":")[0] for each in warnings}
    assert names == {"script", "network", "contiguous", "time_limit"}


@pytest.mark.parametrize(
    ("job", "status", "words", "code"),
    [
        ({"partition": "none"}, 400, "none", 2000),
        ({"cpus_per_task": 99}, 400, "99", 2014),
        ({"script": ""}, 400, "script", 9000),
        ({"timelimit": 5}, 400, "timelimit", 9000),
        ({"time_limit": "soon"}, 400, "time_limit", 9000),
        ({"container": "/image"}, 400, "container", 9000),
        ({"x11": ["FORWARD_ALL_NODES"]}, 400, "x11", 9000),
        ({"required_nodes": ["/etc/hostname"]}, 400, "none is read", 9000),
        ({"user_id": "12345"}, 403, "user_id", 2002),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(http, job, status, words, code):
    found = error(submit(http, **job), status)
    assert words in found["description"]
    assert found["error_number"] == code


def test_nodes_partitions_and_reservations(served, http):
    served.ok("qyard", "reserve", "create", "works", "--start", "+9d", "--time", "1h")
    (node,) = ok(http.get(f"{SLURM}/nodes/"))["nodes"]
    path = f"{SLURM}/node/{node['name']}"
    assert (node["cpus"], node["real_memory"], node["partitions"]) == (2, 4096, ["batch"])

    ok(http.post(path, json={"state": ["DRAIN"], "reason": "fan"}))
    (drained,) = ok(http.get(path))["nodes"]
    ok(http.post(path, json={"state": ["RESUME"]}))

    assert ("DRAIN" in drained["state"], drained["reason"]) == (True, "fan")
    assert error(http.post(f"{SLURM}/node/none", json={"state": "RESUME"}), 404)
    (queue,) = ok(http.get(f"{SLURM}/partition/batch"))["partitions"]
    assert (queue["partition"]["state"], queue["cpus"]["total"]) == (["UP"], 2)
    (kept,) = ok(http.get(f"{SLURM}/reservations/"))["reservations"]
    served.client.remove_reservation("works")
    assert (kept["name"], kept["node_list"], kept["flags"][0]) == ("works", node["name"], "MAINT")


def test_accounts_as_sacctmgr_made_them(served, http):
    slurm = served.dialect("slurm")
    slurm.ok("sacctmgr", "-i", "add", "account", "lab", "GrpTRES=cpu=8,mem=2G", "MaxWall=90")
    slurm.ok("sacctmgr", "-i", "add", "user", "ana", "account=lab", "MaxJobs=3")

    (account,) = ok(http.get(f"{DB}/account/lab"))["accounts"]
    (user,) = ok(http.get(f"{DB}/user/ana"))["users"]
    own, anas = ok(http.get(f"{DB}/associations/?account=lab"))["associations"]

    assert [each["user"] for each in account["associations"]] == ["", "ana"]
    assert (user["default"]["account"], user["administrator_level"]) == ("lab", ["None"])
    assert {each["type"]: each["count"] for each in own["max"]["tres"]["total"]} == {
        "cpu": 8,
        "mem": 2048,
    }
    assert anas["max"]["jobs"]["active"] == number(3)
    assert anas["max"]["jobs"]["per"]["wall_clock"] == number(90)
    shares = ok(http.get(f"{SLURM}/shares?accounts=lab"))["shares"]["shares"]
    assert [(each["name"], each["type"]) for each in shares] == [
        ("lab", ["ASSOCIATION"]),
        ("ana", ["USER"]),
    ]
    assert [each["name"] for each in ok(http.get(f"{DB}/qos/"))["qos"]] == ["normal"]
    assert (
        ok(http.get(f"{DB}/clusters/"))["clusters"][0]["tres"] == ok(http.get(f"{DB}/tres"))["TRES"]
    )
