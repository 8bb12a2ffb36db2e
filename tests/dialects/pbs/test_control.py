from harness import eventually, is_alive
from qyard.local.home import host_name


def test_qdel_ends_whole_trees_and_goes_on_past_bad_ids(pbs, torque):
    running = pbs.running(first="setsid sleep 600 & echo $! > $PBS_O_WORKDIR/child")
    held, array = pbs.qsub("-h"), pbs.qsub("-h", "-J", "1-4")
    status, message = pbs.failure("qdel", "99", "3.elsewhere", running, "2")
    assert status == 153 and "qdel: Unknown Job Id 99.qyard\n" in message
    assert pbs.ended(running).state == pbs.row(held).state == "cancelled"
    assert not is_alive(int(pbs.read("child")))
    assert "Exit_status" not in pbs.attributes(held)
    assert pbs.failure("qdel", held) == (35, "qdel: Job has finished 2.qyard\n")
    pbs.ok("qdel", "-x", "-W", "force", held, "3[1].qyard")
    torque.ok("qdel", "-t", "2-3", array)
    assert "".join(pbs.states("-Jt").values()) == "XXXH"
    torque.ok("qdel", "all")
    assert pbs.ok("qstat") == "" and pbs.failure("qdel")[0] == 2


def test_holds_and_changes(pbs):
    job = pbs.qsub(
        "-h", "-l", "nodes=1:ppn=1,mem=1gb", script="echo $NCPUS $(cat $PBS_NODEFILE); echo err >&2"
    )
    pbs.ok("qhold", "-h", "os", job)
    pbs.ok("qrls", job)
    assert pbs.attributes(job)["Hold_Types"] == "os"
    pbs.ok("qalter", "-h", "u", "-N", "new", "-l", "ncpus=2,walltime=50", "-p", "4", job)
    pbs.ok("qalter", "-o", "moved", job)
    pbs.ok("qalter", "-j", "oe", job)
    pbs.cluster.client.create_queue("other", {})
    pbs.ok("qmove", "other@qyard", job)
    row = pbs.row(job)
    spec = row.spec
    assert (spec.name, spec.memory, spec.time_limit, spec.priority) == (b"new", 2**30, 50, 4)
    assert (row.holds, spec.queue) == (("user",), "other")
    assert pbs.failure("qmove", "nowhere", job)[0] == 170
    assert pbs.failure("qalter", "-l", "ncpus=3", job)[0] == 188
    for argv in (
        ["qalter", job],
        ["qalter", "-j", "x", job],
        ["qmove"],
        ["qmsg"],
        ["qhold", "-hx", job],
    ):
        assert pbs.failure(*argv)[0] == 2
    pbs.ok("qalter", "-h", "n", job)
    pbs.ended(job)
    assert pbs.read("moved") == f"2 {host_name()} {host_name()}\nerr\n"


def test_signals_messages_and_reruns(pbs):
    job = pbs.running("-N", "a", "-r", "n", first="trap 'echo caught' USR1; echo began")
    pbs.ok("qsig", "-s", "10", job)
    eventually(lambda: "caught" in pbs.read("a.o1"))
    pbs.ok("qmsg", "to stderr", job)
    pbs.ok("qmsg", "-O", "to stdout", job)
    eventually(lambda: "to stderr" in pbs.read("a.e1") and "to stdout" in pbs.read("a.o1"))
    pbs.ok("qsig", "-s", "suspend", job)
    assert pbs.states() == {job: "S"}
    pbs.ok("qsig", "-s", "resume", job)
    pbs.ok("qalter", "-l", "walltime=9:00:00", job)
    for argv in (["qhold"], ["qalter", "-l", "ncpus=2"], ["qrun"]):
        status, message = pbs.failure(*argv, job)
        assert status == 168 and "Request invalid for state of job 1.qyard" in message
    assert "not rerunnable" in pbs.fails("qrerun", job)
    pbs.ok("qrerun", "-W", "force", job)
    eventually(lambda: pbs.read("a.o1").count("began") == 2)
    assert pbs.attributes(job)["run_count"] == 2
    pbs.ok("qsig", job)
    assert pbs.ended(job).outcome.signal == 15
    assert pbs.failure("qrerun", job)[0] == 35


def test_queues_are_stopped_and_jobs_reordered_or_forced(pbs):
    pbs.ok("qstop", "batch")
    script = "echo $PBS_JOBID >> $PBS_O_WORKDIR/order"
    first, second, forced = (pbs.qsub("-l", "ncpus=2", script=script) for _ in range(3))
    pbs.ok("qdisable", "@qyard")
    status, message = pbs.failure("qsub", input="true")
    assert status == 173 and message.startswith("qsub: Queue is not enabled")
    assert pbs.ok("qstat", "-Q").splitlines()[2].split()[3:6] == ["no", "no", "3"]
    pbs.ok("qorder", first, second)
    assert pbs.failure("qorder", first, "99") == (153, "qorder: Unknown Job Id 99.qyard\n")
    pbs.ok("qrun", "-H", host_name(), forced)
    pbs.ended(forced)
    pbs.ok("qenable", "batch")
    assert pbs.failure("qstart", "nowhere", "batch")[0] == 170
    pbs.ended(first)
    assert pbs.read("order").split() == [forced, second, first]
    pbs.qsub()
