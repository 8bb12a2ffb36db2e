"""`qyard submit` and each option that describes a job."""

import email
import email.policy
import json
import os
import sys
import time

from commands.support import Terminal, await_text, stand_in, states

from harness import eventually
from qyard.model.spec import unpack_environment


def output_of(cluster, *argv, **options):
    job = cluster.submit(*argv, **options)
    assert cluster.ended(job).state == "completed", cluster.read(f"qyard-{job}.out")
    return cluster.read(f"qyard-{job}.out")


def test_a_plain_job_inherits_its_surroundings_takes_one_cpu_and_has_no_limits(cluster):
    command = "umask 027; qyard submit -- sh -c 'pwd; umask; echo $COLOUR $QYARD_JOB_ID >&2'"
    done = cluster.run("sh", "-c", command, env={"COLOUR": "teal"})
    assert (done.stdout, done.stderr) == ("1\n", "")
    cluster.ok("qyard", "wait", "1")

    assert cluster.read("qyard-1.out") == f"{cluster.directory}\n0027\nteal 1\n"
    (job,) = cluster.json("jobs", "--all")
    expected = {"id": "1", "name": "sh", "state": "completed", "reason": "", "exit_code": 0}
    assert job.items() >= (expected | {"cpus": 1, "memory": None, "time_limit": None}).items()


def test_a_script_is_copied_at_submission_and_run_by_the_interpreter_it_names(cluster):
    text = f"#!{sys.executable} -S\nimport sys; print(sys.argv[1:])\n"
    script = cluster.write("job.py", text)
    job = cluster.submit("--hold", "job.py", "a b", "--", "--flag")
    script.unlink()
    cluster.ok("qyard", "release", job)

    assert cluster.ended(job).spec.name == b"job.py"
    assert cluster.read(f"qyard-{job}.out") == "['a b', '--flag']\n"
    assert cluster.ok("qyard", "show", job, "--script") == text
    assert output_of(cluster, "-", "word", input="\ufeffecho $1\r\n") == "word\n"
    assert output_of(cluster, "--shell", "/bin/cat", input="#!/bin/false\n") == "#!/bin/false\n"
    assert output_of(cluster, "--shell", "/bin/sh", "--", "echo a | tr a b") == "b\n"


def test_options_choose_the_directory_the_files_and_the_environment(cluster):
    cluster.write("sub/in", "input\n")
    cluster.write("sub/err", "old\n")
    files = "-C", "sub", "-i", "in", "-o", "logs/{name}-{job:3}", "-e", "err", "-n", "a/b"
    cluster.ended(cluster.submit(*files, "--", "sh", "-c", "cat; echo new >&2"))
    assert (cluster.read("sub/logs/a_b-001"), cluster.read("sub/err")) == ("input\n", "new\n")
    cluster.ended(cluster.submit("--append", "-o", "sub/err", "--", "echo", "more"))
    assert cluster.read("sub/err") == "new\nmore\n"

    options = "--clean-env", "--env", "SET=a=b", "--env", "KEPT", "--cpus", "2", "--name", "n"
    lines = output_of(cluster, *options, "--", "env", env={"KEPT": "1", "DROPPED": "1"}).split()
    assert {"SET=a=b", "KEPT=1", "QYARD_CPUS=2", "QYARD_JOB_NAME=n"} <= set(lines)
    assert "DROPPED=1" not in lines
    assert int(output_of(cluster, "--nice", "7", "--", "nice")) == min(os.nice(0) + 7, 19)


def test_what_a_job_asks_for_is_kept_and_shown(cluster):
    cluster.ok("qyard", "config", "set", "resource.licence", "4")
    asked = "--cpus 2 --memory 1.5G --time 1-00:00:00 --resource licence=3 --priority -5"
    others = "--start +2h --retry 2 --rerunnable --warn USR2@5m --comment why --json"
    job = json.loads(cluster.submit(*asked.split(), *others.split(), "--", "true"))["id"]

    shown = cluster.json("show", job)
    assert shown.items() >= {"cpus": 2, "memory": 3 << 29, "time_limit": 86400}.items()
    assert (shown["resources"], shown["priority"], shown["retries"]) == ({"licence": 3}, -5, 2)
    assert (shown["reason"], shown["labels"]) == ("start_time", {"comment": "why"})
    assert 7000 < shown["start_after"] - time.time() <= 7200
    text = " ".join(cluster.ok("qyard", "show", job).split())
    for line in ("memory 1.5G", "time limit 1d", "licence=3", "SIGUSR2, 5m before", "rerunnable"):
        assert line in text

    soon = cluster.ended(cluster.submit("--start", "+1s", "--exclusive", "--", "true"))
    assert soon.started >= soon.spec.start_after and soon.cpus == 2


def test_each_way_of_ending_has_its_own_state_and_is_explained_in_the_record_and_stderr(cluster):
    for words, state, status, explanation in (
        (["--", "sh", "-c", "kill -USR1 $$"], "signalled", 138, "was killed by SIGUSR1"),
        (["--", "no-such"], "launch_failed", 127, "could not start: cannot run 'no-such'"),
        (["-i", "none", "--", "true"], "launch_failed", None, "could not start: cannot read"),
    ):
        job = cluster.submit("--error", "{job}.err", *words)
        assert explanation in cluster.fails("qyard", "wait", job)
        shown = cluster.json("show", job)
        assert (shown["state"], shown["exit_code"]) == (state, status)
        assert cluster.read(f"{job}.err") == f"qyard: job {job} {shown['detail']}\n"

    unwritable = cluster.submit("--output", "/proc/version/out", "--", "true")
    assert "cannot write '/proc/version/out'" in cluster.fails("qyard", "wait", unwritable)
    assert "cannot write" in cluster.fails("qyard", "logs", unwritable)
    failed = cluster.ended(cluster.submit("--", "false"))
    assert (failed.state, cluster.read(f"qyard-{failed.job}.out")) == ("failed", "")


def test_an_array_runs_each_index_once_within_its_throttle(cluster):
    alone = "mkdir lock && echo $QYARD_TASK_INDEX && rmdir lock"
    job = cluster.submit("--array", "0-20:10,7%1", input=alone)
    shared = cluster.submit("--array", "1-3", "--throttle", "2", "-o", "all", input="echo line")
    cluster.ok("qyard", "wait", job, shared)

    for index in (0, 7, 10, 20):
        assert cluster.read(f"qyard-{job}_{index}.out") == f"{index}\n"
    assert cluster.read("all") == "line\n" * 3
    assert cluster.json("show", job)["tasks"] == {"completed": 4}


def test_an_array_of_a_million_is_one_record_of_which_any_part_can_be_controlled(cluster):
    job = cluster.submit("--array", "1-1000000", "--hold", input="echo $QYARD_TASK_INDEX")
    assert [row["id"] for row in cluster.json("jobs", "--tasks")] == [f"{job}_[1-1000000]"]
    cluster.ok("qyard", "release", f"{job}_500000")
    cluster.ok("qyard", "wait", f"{job}_500000")
    cluster.ok("qyard", "cancel", job)

    assert cluster.ok("qyard", "logs", f"{job}_500000") == "500000\n"
    assert cluster.json("show", job)["tasks"] == {"completed": 1, "cancelled": 999_999}
    assert len(cluster.client.job(job)) == 3


def test_each_dependency_option_waits_for_its_condition_or_says_it_never_will(cluster, gate):
    first = gate.job("--name", "only", then="exit 1")
    jobs = {
        option: cluster.submit(f"--{option}", first, "--", "true")
        for option in ("after", "afterok", "afternotok", "afterany")
    }
    jobs["singleton"] = cluster.submit("--singleton", "--name", "only", "--", "true")
    assert cluster.ended(jobs["after"]).state == "completed"
    assert [job["reason"] for job in cluster.json("jobs", "-s", "pending")] == ["dependency"] * 4
    gate.open()

    assert cluster.ended(never := jobs.pop("afterok")).state == "cancelled"
    assert f"afterok:{first} can never be met" in cluster.ok("qyard", "why", never)
    cluster.ok("qyard", "wait", *jobs.values())

    array = cluster.submit("--array", "1-3", input="[ $QYARD_TASK_INDEX != 2 ]")
    paired = cluster.submit("--array", "1-3", "--aftereach", array, "--", "true")
    picky = cluster.submit("--afterok", f"{array}_1,{array}_3", "--", "true")
    cluster.fails("qyard", "wait", paired)
    assert states(cluster, paired) == {1: "completed", 2: "cancelled", 3: "completed"}
    assert cluster.ended(picky).state == "completed"


def test_a_retry_keeps_earlier_output_and_can_have_more_time(cluster):
    flaky = cluster.submit("--retry", "5", input="echo $QYARD_RESTARTS; [ $QYARD_RESTARTS = 2 ]")
    slow = cluster.submit(
        *("--time", "1s", "--retry", "1", "--retry-time", "100"),
        input="[ $QYARD_RESTARTS = 1 ] || exec sleep 600",
    )
    cluster.ok("qyard", "wait", flaky, slow)

    assert cluster.read(f"qyard-{flaky}.out") == "0\n1\n2\n"
    assert cluster.task(slow).spec.time_limit == 100


def test_mail_goes_through_sendmail_at_the_events_asked_for(cluster):
    box = cluster.directory / "mail"
    box.mkdir()
    deliver = f'(echo "X-Arguments: $*"; cat) >{box}/.$$ && mv {box}/.$$ {box}/$$.eml'
    cluster.ok("qyard", "config", "set", "sendmail", stand_in(cluster, "sendmail", deliver))
    for words in (
        ["--mail", "fail", "-n", "quiet", "--", "true"],
        ["--mail", "start,end", "-n", "x\nBcc: eve", "--", "true"],
        ["--mail", "fail", "-n", "bad", "--", "false"],
        ["--mail", "end", "-n", "many", "--array", "1-3", "--", "true"],
    ):
        cluster.run("qyard", "wait", cluster.submit("--mail-to", "ada@example.org", *words))
    eventually(lambda: len(list(box.glob("*.eml"))) >= 4, "the mail")
    cluster.ok("qyard", "down")

    mails = [
        email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        for path in box.glob("*.eml")
    ]
    assert sorted(mail["Subject"].partition(" on ")[0] for mail in mails) == [
        "[qyard] Job 2 (x\\nBcc: eve) completed",
        "[qyard] Job 2 (x\\nBcc: eve) started",
        "[qyard] Job 3 (bad) failed with exit status 1",
        "[qyard] Job 4 (many) ended: 3 completed",
    ]
    assert {(m["To"], m["X-Arguments"], m["Bcc"]) for m in mails} == {
        ("ada@example.org", "-i ada@example.org", None)
    }


def test_a_missing_sendmail_is_logged_and_harms_no_job(cluster):
    cluster.client.configure("sendmail", str(cluster.base / "no-sendmail"))
    assert cluster.ended(cluster.submit("--mail", "all", "--", "true")).state == "completed"
    await_text(cluster, cluster.home / "server.log", "no mail was sent about job 1")


ODD = os.fsdecode(
    b"'\"\n\xff\xc3\xa9\x1b]0;title\x07\xc2\x9b$(touch owned)`touch owned`;{job} %s\\"
)


def test_odd_bytes_in_names_paths_and_variables_survive_and_never_act(cluster):
    directory = cluster.directory / ODD
    directory.mkdir()
    script = cluster.write(
        f"{ODD}.sh", 'printf "%s|" "$QYARD_JOB_NAME" "$PWD" "$ODD" "$1"; kill $$'
    )
    options = "--name", ODD, "--comment", ODD, "--directory", directory, "--output", "{name}.out"
    job = cluster.submit(*options, script, ODD, env={"ODD": ODD, ODD: "odd name"})
    cluster.ended(job)

    assert cluster.read(directory / f"{ODD}.out").startswith(f"{ODD}|{directory}|{ODD}|{ODD}|")
    assert unpack_environment(cluster.client.payload(job).environment)[os.fsencode(ODD)]
    shown = cluster.json("show", job, "--env")
    assert (shown["name"], shown["arguments"], shown["environment"]["ODD"]) == (ODD, [ODD], ODD)
    assert [row["id"] for row in cluster.json("jobs", "--all", "--name", ODD)] == [job]

    unrunnable = cluster.ended(cluster.submit("--", ODD)).job
    commands = f"show {job} --env; qyard show {job} --json; qyard jobs -a; qyard why {unrunnable}"
    mistakes = 'qyard submit "$0.no"; qyard submit "--$0"; qyard submit -q "$0" -- true; qyard "$0"'
    with Terminal(
        cluster, "env", "NO_COLOR=1", "sh", "-c", f"qyard {commands}; {mistakes}", ODD
    ) as t:
        t.status()
        assert t.text.replace("\r\n", "").isprintable()
        assert t.text.count("\\x1b]0;title") >= 10
    assert not list(cluster.base.rglob("owned"))


def test_options_that_sbatch_would_read_otherwise_get_a_warning_at_a_terminal(unstarted):
    doubtful = ("qyard", "check", "-n", "4", "--time=30", "-o", "%j.out", "--", "true")

    with Terminal(unstarted, *doubtful) as terminal:
        for words in ("-n 4 names the job", "write 30m", "{job}, {index} and {name} are filled"):
            terminal.expect(words)
    assert unstarted.run(*doubtful).stderr == ""
