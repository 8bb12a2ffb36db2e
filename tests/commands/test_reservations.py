"""Reservations and the scheduler's plan, through every front door."""

import getpass
import re
import time
from datetime import datetime

from commands.support import PASS_GATE

ME = getpass.getuser()


def test_a_reservation_keeps_its_node_for_the_jobs_that_name_it(cluster, gate):
    running = gate.job()
    made = cluster.run("qyard", "reserve", "create", "course", "--time", "1h", "--users", ME)
    assert made.stderr.endswith(f"reservation course, and will not be stopped: {running}\n")
    outside = cluster.submit("--", "true")

    inside = cluster.submit("--reservation", "course", "--time", "5m", "--", "true")

    assert cluster.ended(inside).state == "completed"
    assert cluster.json("why", outside)["reason"] == "reservation"
    assert re.search(rf"course +active .* 1h +all +{ME}", cluster.ok("qyard", "status"))
    assert "course?" in cluster.fails("qyard", "submit", "--reservation", "curse", "--", "true")
    assert "--time or --end" in cluster.fails("qyard", "reserve", "create", "endless")
    for option in ("--on", "--users"):  # As from a variable that is not set.
        assert "is empty" in cluster.fails("qyard", "reserve", "set", "course", option, "")
    (moved,) = cluster.json("reserve", "set", "course", "--start", "+2h", "--users", "none")
    assert (moved["active"], moved["maintenance"]) == (False, True)
    assert round(moved["end"] - moved["start"]) == 3600
    assert cluster.ended(cluster.submit("--time", "1h", "--", "true")).state == "completed"
    assert cluster.task(outside).state == "pending", "without a limit it could run into it"
    assert cluster.json("reserve", "delete", "course") == []
    assert cluster.ended(outside).state == "completed"


def test_slurm_makes_changes_uses_and_deletes_a_reservation(cluster, gate):
    slurm = cluster.dialect("slurm")
    create = "scontrol", "create", "reservation", "starttime=now", "duration=30", f"user={ME}"

    assert slurm.ok(*create, "nodecnt=1", "ReservationName=x") == "Reservation created: x\n"
    assert "overlaps with another" in slurm.fails(*create, "nodes=ALL")
    assert "Duplicate reservation name" in slurm.fails(*create, "nodes=ALL", "Reservation=x")
    assert "'DAILY' is not supported" in slurm.fails(*create, "nodes=ALL", "flags=daily")
    assert slurm.ok("sinfo", "-ho", "%t") == "resv\n"
    slurm.ok("scontrol", "update", "reservationname=x", "duration+=15", "users+=bin", "flags=maint")
    shown = slurm.ok("scontrol", "show", "res", "x").split()
    assert {"Duration=00:45:00", f"Users={ME},bin", "State=ACTIVE", "NodeCnt=1"} <= set(shown)
    assert slurm.ok("sinfo", "-Th").split()[:2] == ["x", "ACTIVE"]
    assert slurm.ok("sinfo", "-ho", "%t") == "maint\n"

    slurm.ok("sbatch", "--wrap", "true")
    assert slurm.ok("srun", "--reservation=x", "printenv", "SLURM_JOB_RESERVATION") == "x\n"
    slurm.ok("sbatch", "--reservation=x", "--wrap", PASS_GATE)
    assert slurm.ok("squeue", "-hR", "x", "-o", "%i %v") == "3 x\n"
    assert slurm.ok("squeue", "-hj1", "-o", "%r").startswith("ReqNodeNotAvail, May be reserved")
    assert "Requested reservation is invalid" in slurm.fails("srun", "--reservation=y", "true")
    assert "is in use" in slurm.fails("scontrol", "delete", "reservation=x")
    slurm.ok("scancel", "-R", "x")
    assert cluster.ended(3).state == "cancelled"
    slurm.ok("scontrol", "delete", "ReservationName=x")
    assert cluster.ended(1).state == "completed"


def test_pbs_reserves_and_submits_to_the_reservation_as_a_queue(cluster):
    pbs = cluster.dialect("pbs")
    when = "-R", "209901311400", "-D", "01:00:00"

    assert (
        pbs.ok("pbs_rsub", *when, "-l", "select=1:ncpus=2", "-N", "demo") == "R1.qyard CONFIRMED\n"
    )
    assert "there are 0" in pbs.fails("pbs_rsub", *when, "-l", "select=1:ncpus=3")
    assert "two of -R, -E and -D" in pbs.fails("pbs_rsub", "-D", "60")
    assert re.search(r"R1.qyard +R1 +\w+ +CO .* 14:00 / 3600 / .* 15:00", pbs.ok("pbs_rstat"))
    assert "Reserve_Name = demo\n" in pbs.ok("pbs_rstat", "-f", "R1.qyard")
    for how in (("-q", "R1"), ("-l", "advres=R1"), ("-W", "x=FLAGS:ADVRES:R1")):
        pbs.ok("qsub", *how, "-l", "walltime=60", "--", "true")
    assert [cluster.task(job).spec.reservation for job in (1, 2, 3)] == ["R1"] * 3
    pbs.ok("pbs_rdel", "R1")
    assert [cluster.task(job).state for job in (1, 2, 3)] == ["cancelled"] * 3
    assert "Unknown Reservation Id" in pbs.fails("pbs_rdel", "R1.qyard")


def test_grid_engine_reserves_and_submits_by_number(cluster):
    sge = cluster.dialect("sge")

    granted = sge.ok("qrsub", "-a", "209901010800", "-e", "209901010900", "-N", "demo")
    assert granted == "Your advance reservation 1 has been granted\n"
    assert sge.ok("qrstat").splitlines()[::2] == [
        "ar-id   name       owner        state start at             end at               duration",
        f"      1 demo       {ME:12} w     01/01/2099 08:00:00  01/01/2099 09:00:00  01:00:00",
    ]
    assert sge.ok("qrsub", "-terse", "-d", "600", "-pe", "smp", "2") == "2\n"
    assert re.search(r"(?m)^state +r$", sge.ok("qrstat", "-ar", "2"))
    sge.ok("qsub", "-ar", "2", "-l", "h_rt=60", "-sync", "y", "-b", "y", "true")
    assert "reservation id 9 is invalid" in sge.fails("qsub", "-ar", "9", "-b", "y", "true")
    assert sge.ok("qrdel", "1,2").count("has deleted advance_reservation") == 2
    assert sge.run("qrdel", "1").stdout == 'denied: advance_reservation "1" does not exist\n'


def test_every_front_door_tells_when_a_job_should_start_and_why_it_is_next(cluster, gate):
    cluster.client.configure("predict_run_times", "no")
    first = gate.job("--cpus", 2, "--time", "1h")
    low = cluster.submit("--cpus", 2, "--time", "1h", "--priority", "-5", "--", "true")
    high = cluster.submit("--cpus", 2, "--time", "2h", "--", "true")
    held = cluster.submit("--hold", "--", "true")
    slurm, pbs = cluster.dialect("slurm"), cluster.dialect("pbs")
    began = cluster.task(first).started

    def hours_later(moment):
        return round((moment - began) / 3600, 1)

    plans = [cluster.json("why", job)["plan"] for job in (high, low, held)]
    assert [plan and (plan["place"], hours_later(plan["start"])) for plan in plans] == [
        (1, 1),
        (2, 3),
        None,
    ]
    assert re.search(r"start +\d{4}-.*, in (59m|1h)", cluster.ok("qyard", "why", high))

    lines = [line.split() for line in slurm.ok("squeue", "--start", "-h").splitlines()]
    assert [line[0] for line in lines] == [high, low, held]
    assert [hours_later(datetime.fromisoformat(each[5]).timestamp()) for each in lines[:2]] == [
        1,
        3,
    ]
    assert (lines[0][7], lines[2][5]) == (cluster.task(first).node, "N/A")
    assert f"StartTime={lines[0][5][:13]}" in slurm.ok("scontrol", "show", "job", high)

    rows = [line.split() for line in slurm.ok("sprio", "-ho", "%i %Y %S %A %F %J %N").splitlines()]
    assert [row[0] for row in rows] == [high, low]
    assert int(rows[0][1]) == sum(map(int, rows[0][2:])) > 10_000
    assert (rows[1][1], rows[1][-1]) == ("9995", "5")
    assert abs(int(slurm.ok("squeue", "-hj", high, "-o", "%Q")) - int(rows[0][1])) < 5
    assert slurm.ok("sprio", "-j", held).startswith("Unable to find jobs")
    cluster.client.configure("fair_share_weight", "2h")
    cluster.client.configure("size_weight", "1h")
    assert slurm.ok("sprio", "-wh").split() == ["Weights", "1", "1440", "120", "60"]

    table = pbs.ok("qstat", "-Tw").splitlines()[-4:]
    assert [line.partition(".")[0] for line in table] == [first, high, low, held]
    assert table[1].endswith(time.strftime("%H:%M", time.localtime(plans[0]["start"])))
    assert table[3].endswith("--")


def test_a_queue_takes_the_policy_fields_and_slurm_shows_them(cluster):
    cluster.ok("qyard", "config", "set", "resource.size", 64)
    options = "--max-nodes 4 --preempt suspend --period nonprime --qos normal"
    change = "qyard", "queue", "set", "batch"
    cluster.ok(
        *change, *options.split(), "--max-resource", "size=8", "--default-resource", "size=2"
    )

    assert "max nodes 4, default size 2, max size 8, qos normal" in cluster.ok("qyard", "queue")
    assert "exceeds its maximum" in cluster.fails(*change, "--default-resource", "size=9")
    assert "resource.seats" in cluster.fails(*change, "--max-resource", "seats=1")
    assert "(did you mean normal?)" in cluster.fails(*change, "--qos", "norml")
    slurm = cluster.dialect("slurm")
    assert "PreemptMode=SUSPEND" in slurm.ok("scontrol", "show", "partition")
    slurm.ok("scontrol", "update", "PartitionName=batch", "PreemptMode=requeue")
    (queue,) = cluster.json("queue", "set", "batch", "--max-resource", "size=0")
    assert (queue["preempt"], queue["max_resources"]) == ("requeue", {})
