import os
import time
from datetime import datetime

from qyard.local.home import host_name


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def test_a_job_starts_at_home_and_writes_where_it_was_submitted(pbs):
    script = pbs.write("run.v1.sh", "#PBS -l nodes=1:ppn=2\nenv; cp $PBS_NODEFILE nodes")
    assert pbs.ok("qsub", "-h", "run.v1.sh", env={"SECRET": "1"}) == "1.qyard\n"
    script.unlink()
    pbs.ok("qrls", "1")
    pbs.ended("1")
    found, home = variables(pbs.read("run.v1.sh.o1")), pbs.cluster.user_home
    expected = {
        "PBS_JOBID": "1.qyard",
        "PBS_JOBNAME": "run.v1.sh",
        "PBS_QUEUE": "batch",
        "PBS_O_QUEUE": "batch",
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "PBS_O_WORKDIR": str(pbs.directory),
        "PBS_O_HOST": host_name(),
        "PBS_O_PATH": pbs.environment["PATH"],
        **dict.fromkeys(("PWD", "HOME", "PBS_O_HOME", "PBS_JOBDIR"), str(home)),
        **dict.fromkeys(("NCPUS", "OMP_NUM_THREADS", "PBS_NP", "PBS_NUM_PPN"), "2"),
    }
    assert expected.items() <= found.items()
    assert "SECRET" not in found and "PBS_ARRAY_INDEX" not in found
    assert (home / "nodes").read_text() == f"{host_name()}\n" * 2
    assert (pbs.directory / "run.v1.sh.e1").read_text() == ""


def test_variables_arguments_and_commands(pbs):
    outer = {"OWN": "mine", "PBS_ARRAY_INDEX": "7", "SLURM_JOB_ID": "7", "OMP_NUM_THREADS": "9"}
    pbs.ended(pbs.qsub("-v", "A=1,B='x,y',OWN", "-v", "C=a=b", "-o", "v", script="env", env=outer))
    assert {"A": "1", "B": "x,y", "C": "a=b", "OWN": "mine"}.items() <= variables(
        pbs.read("v")
    ).items()
    chunk = "select=1:ncpus=2:mpiprocs=2:ompthreads=1"
    pbs.ended(pbs.qsub("-V", "-l", chunk, "-o", "V", script="env", env=outer))
    found = variables(pbs.read("V"))
    assert (found["OWN"], found["OMP_NUM_THREADS"]) == ("mine", "1")
    assert not found.keys() & {"PBS_ARRAY_INDEX", "SLURM_JOB_ID"}

    script = 'printf "%s|" "$@" "$PWD" "$(qstat $PBS_JOBID | wc -l)" $(wc -l < $PBS_NODEFILE)'
    pbs.ended(pbs.qsub("-F", "a 'b c'", "-d", ".", "-lncpus=2", "-o", "F", script=script))
    assert pbs.read("F") == f"a|b c|{pbs.directory}|3|1|"
    pbs.ended(pbs.qsub("-o", "c", "--", "echo", "-N", "$HOME"))
    assert pbs.read("c") == "-N $HOME\n"
    assert pbs.qsub("-z") == ""
    assert "-F" in pbs.fails("qsub", "script", "argument")


def test_output_files(pbs, torque):
    (pbs.directory / "logs").mkdir()
    script = "echo out; echo err >&2"
    for shell, options, files in (
        (pbs, "-N a -j oe", {"a.o1": "out\nerr\n"}),
        (pbs, "-N a -j eo", {"a.e2": "out\nerr\n"}),
        (pbs, "-o logs -e new/", {"logs/3.qyard.OU": "out\n", "new/3.qyard.ER": "err\n"}),
        (torque, "-N a -o logs/ -e /dev/null", {"logs/a.o4": "out\n"}),
        (
            pbs,
            "-o ${PBS_JOBID}.log -e {job}$PBS_JOBNAME",
            {"5.qyard.log": "out\n", "{job}STDIN": "err\n"},
        ),
        (pbs, f"-j oe -o host:{pbs.directory}/remote", {"remote": "out\nerr\n"}),
        (pbs, "-N k -k o", {"../home/k.o7": "out\n", "k.e7": "err\n"}),
        (torque, "-N d -d logs -e here", {"logs/d.o8": "out\n", "here": "err\n"}),
    ):
        before = set(pbs.cluster.base.glob("[wh]*/**/*"))
        shell.ended(shell.qsub(*options.split(), script=script))
        made = {
            path for path in set(pbs.cluster.base.glob("[wh]*/**/*")) - before if path.is_file()
        }
        assert {os.path.relpath(path, pbs.directory): path.read_text() for path in made} == files


def test_arrays_in_both_spellings(pbs, torque):
    script = "echo $PBS_JOBID $PBS_ARRAY_INDEX $PBS_ARRAYID $PBS_ARRAY_ID $PBS_JOBNAME"
    job = pbs.qsub("-N", "a", "-J", "1-5:2", "-e", "err.^array_index^", script=script)
    assert job == "1[].qyard"
    pbs.ended(job)
    assert pbs.read("a.o1.3") == "1[3].qyard 3 3 1[].qyard a\n"
    assert sorted(path.name for path in pbs.directory.glob("err*")) == ["err.1", "err.3", "err.5"]
    job = torque.qsub("-N", "t", "-t", "1,7-8%2", "-e", "e", script=script)
    assert torque.ended(job).spec.throttle == 2
    assert torque.read("t.o4-7") == "4[7].qyard 7 7 4[].qyard t-7\n"
    assert (torque.directory / "e-8").exists()


def test_a_blocking_qsub_exits_as_its_job_did(pbs):
    assert pbs.run("qsub", "-W", "block=true", input="exit 7").returncode == 7
    assert pbs.run("qsub", "-W", "block=true,depend=afterok:1", input="true").returncode == 3
    assert pbs.run("qsub", "-Wblock=true", "-J", "0-1", input="exit $PBS_ARRAYID").returncode == 1


def test_dependencies(pbs):
    first, array = pbs.qsub("-h"), pbs.qsub("-h", "-J", "1-2", script="exit $((PBS_ARRAYID - 1))")
    good = pbs.qsub("-W", f"depend=afterok:{first}:2[1],afterany:{array}")
    doomed = pbs.qsub("-W", f"depend=afterokarray:{array}")
    shown = pbs.attributes(good)
    assert (shown["job_state"], shown["Hold_Types"]) == ("H", "s")
    assert shown["depend"] == "afterok:1.qyard:2[1].qyard,afterany:2.qyard"

    last = pbs.qsub("-W", "depend=on:2")
    early = pbs.qsub("-W", f"depend=beforeok:{last}")
    assert pbs.ended(early).state == "completed" and pbs.states(last) == {last: "H"}
    late = pbs.qsub("-h", "-W", f"depend=beforeany:{last}")
    assert pbs.states(last) == {last: "H"} and pbs.row(last).holds == ()
    for depend in (f"beforeok:{last}", "afterok:999"):
        status, message = pbs.failure("qsub", "-W", f"depend={depend}", input="true")
        assert status == 206 and message.startswith("qsub: Invalid Job Dependency")
    assert pbs.failure("qsub", "-W", "depend=afterok:1.elsewhere", input="true")[0] == 153
    pbs.ok("qrls", first, array, late)
    assert [pbs.ended(job).state for job in (good, doomed, last)] == [
        "completed",
        "cancelled",
        "completed",
    ]


def test_queues_limits_and_start_times(pbs, torque):
    status, message = pbs.failure("qsub", "-q", "workq", input="true")
    assert status == 170 and message.startswith("qsub: Unknown queue") and "queue_alias" in message
    assert torque.failure("qsub", "-q", "workq", input="true")[0] == 172
    status, message = pbs.failure("qsub", "-l", "ncpus=3", input="true")
    assert status == 188 and "Job violates queue and/or server resource limits" in message
    assert pbs.failure("qsub", "-l", "matlab=1", input="true")[0] == 187
    pbs.cluster.client.configure("queue_alias.workq", "batch")
    pbs.cluster.client.configure("resource.matlab", "2")
    for destination in ("workq", "batch@qyard", "@qyard", f"@{host_name()}.example.org"):
        spec = pbs.held("#PBS -l matlab=2", "-q", destination)
        assert (spec.queue, spec.resources, spec.warnings) == ("batch", {"matlab": 2}, ())

    job = pbs.qsub("-a", "209901021530.45", env={"TZ": "UTC"})
    assert (
        pbs.row(job).spec.start_after == datetime.fromisoformat("2099-01-02T15:30:45Z").timestamp()
    )
    assert pbs.states(job) == {job: "W"}
    passed = time.time() - 3600
    job = pbs.qsub("-a", time.strftime("%H%M.%S", time.gmtime(passed)), env={"TZ": "UTC"})
    assert pbs.row(job).spec.start_after == int(passed) + 86400


def test_only_a_submission_starts_the_cluster_even_without_an_environment(unstarted):
    unstarted.ok("qyard", "env", "pbs", "--install", "bin")
    for query in ("qstat", "qselect", "pbsnodes -a", "qmgr -c 'p s'", "tracejob 1", "qdel 1"):
        assert "there is no cluster" in unstarted.fails("sh", "-c", f"bin/{query}")
    home = f"HOME={unstarted.user_home}"
    assert unstarted.ok("env", "-i", home, "bin/qsub", "-h", input="true") == "1.qyard\n"
    assert unstarted.ok("env", "-i", "bin/qselect") == "1.qyard\n"


def test_the_native_commands_read_the_directives_and_may_override_them(cluster):
    cluster.write("job.sh", "#PBS -N own -J 1-9\necho $1 $PBS_JOBID $PBS_JOBNAME $NCPUS")
    job = cluster.submit("--array", "3", "--name", "new", "--cpus", "2", "job.sh", "word")
    cluster.ended(job)
    assert cluster.read("new.o1.3") == "word 1[3].qyard new 2\n"
