"""A real Grid Engine is configured, dumped and imported, and both get the same submissions."""

import re

import pytest

from harness import eventually
from peers import real_cluster
from sites import User

pytestmark = pytest.mark.xdist_group("real-sge")

ANN, BOB, GUEST = "daemon", "bin", "games"
"""Accounts that every Debian has, each with a group of its name."""

SET_UP = rf"""
set -e
export SGE_SINGLE_LINE=1
queue() {{ qconf -sq all.q | sed "s/^qname.*/qname $1/" >q; qconf -Aq q; name=$1; shift
    while [ $# -gt 0 ]; do qconf -rattr queue $1 "$2" $name; shift 2; done; }}
printf 'group_name @big\nhostlist node1\n' >g; qconf -Ahgrp g
qconf -au {ANN},@{BOB} staff; qconf -au {GUEST} guests
printf 'name genome\noticket 0\nfshare 0\nacl staff\nxacl NONE\n' >p; qconf -Aprj p
qconf -sc >c; cat >>c <<END
licence lic INT <= YES YES 0 0
seat seat INT <= YES JOB 0 0
scratch scr MEMORY <= YES YES 0 0
fast fast BOOL == YES NO 0 0
brief brief BOOL == YES NO 0 0
absent absent BOOL == YES NO 0 0
END
qconf -Mc c
qconf -mattr exechost complex_values licence=3,seat=1 global
qconf -rattr exechost complex_values slots=16,scratch=10G,fast=true node1
queue short.q seq_no 1 hostlist @big h_rt 0:10:0 complex_values brief=true
qconf -mattr queue slots 1 short.q@@big
queue staff.q seq_no 2 user_lists staff
queue genome.q seq_no 3 projects genome
qconf -rattr queue xuser_lists guests short.q
cat >r <<END
{{
name people
enabled true
limit users @guests to slots=1
limit name each users {{*}} queues staff.q to slots=2
}}
{{
name hosts
enabled true
limit projects genome hosts {{@big}} to slots=1
}}
END
qconf -Arqs r
qconf -sconf | sed 's/^max_u_jobs.*/max_u_jobs 7/' >global; qconf -Mconf global
"""
DUMP = """
qconf -sconf -ssconf -sc -srqs -se global
for kind in q e hgrp p u prj; do
    for name in $(qconf -s${kind}l); do qconf -s$kind $name; done
done
for list in -sm -ss -sh; do echo "# qconf $list"; qconf $list; done
"""
SUBMISSIONS = [
    (ANN, "-l brief", "runs in short.q"),
    (BOB, "-q short.q@@big", "waits for slots"),
    (GUEST, "-q short.q", "refused"),
    (GUEST, "-q staff.q", "refused"),
    (ANN, "-q short.q -l h_rt=1:0:0", "refused"),
    (ANN, "-l absent", "refused"),
    (ANN, "-l unheard_of", "refused"),
    (ANN, "-q nowhere.q", "refused"),
    (GUEST, "-q all.q -l fast", "runs in all.q"),
    (GUEST, "-q all.q", "waits for people/1"),
    (BOB, "-q staff.q -pe smp 2 -l lic=1,seat=1", "runs in staff.q"),
    (BOB, "-q staff.q", "waits for people/each"),
    (ANN, "-q staff.q -l scr=6G", "runs in staff.q"),
    (ANN, "-q all.q -l scratch=5G", "waits for scratch"),
    (ANN, "-q all.q -l scratch=11G", "refused"),
    (ANN, "-q all.q -l licence=2", "waits for licence"),
    (BOB, "-q all.q -l seat=1", "waits for seat"),
    (ANN, "-q genome.q", "refused"),
    (GUEST, "-P genome", "refused"),
    (ANN, "-P unheard_of", "refused"),
    (ANN, "-q genome.q -P genome", "runs in genome.q"),
    (BOB, "-q all.q -P genome", "waits for hosts/1"),
    (ANN, "-h -t 1-20", "held"),
    (ANN, "-h", "held"),
    (ANN, "-h", "refused with 25"),
]
CAUSES = {
    r"(?:in rule \"|quota )(\w+/\w+)": r"\1",
    r"(?:only [gh]c:|of )(licence|seat|scratch)\b": r"\1",
    r"is full|only qc:slots|uses at most": "slots",
}


def fate(run, user, options, reason):
    """`reason` gives the words in which a system says why a job cannot start, if it cannot."""
    words = "-terse -w e -wd /tmp -o /dev/null -j y -b y"
    done = run(user, "qsub", *words.split(), *options.split(), "sleep", "600")
    if done.returncode:
        return "refused" + " with 25" * (done.returncode == 25)
    job = done.stdout.strip().partition(".")[0]

    def settled():
        why = reason(job)
        listing = run(user, "qstat").stdout
        if running := re.search(rf"(?m)^ *{job} .* r .* (\S+)@", listing):
            return f"runs in {running[1]}"
        if re.search(rf"(?m)^ *{job} .* hqw ", listing):
            return "held"
        if why and re.search(rf"(?m)^ *{job} .* qw ", listing):
            found = (m.expand(word) for each, word in CAUSES.items() if (m := re.search(each, why)))
            return f"waits for {next(found, why)}"
        return None

    return eventually(settled, f"the fate of {options}")


def surprises(fates):
    pairs = zip(SUBMISSIONS, fates, strict=True)
    return "\n".join(f"{case}: {found}" for case, found in pairs if found != case[2])


def test_the_same_jobs_run_wait_and_are_refused_after_an_import(site):
    site.base.chmod(0o755)
    with real_cluster("gridengine", site.base, slots=16) as real:
        enter = site.base / "gridengine" / "enter"

        def on_real(user, *argv):
            return real.run(enter, "runuser", "-u", user, "--", *argv)

        def real_reason(job):
            said = real.run("qalter", "-w", "p", job)
            return "no suitable queues" in said.stdout + said.stderr and said.stdout + said.stderr

        real.ok(enter, "bash", "-c", SET_UP)
        dump = real.ok(enter, "bash", "-c", DUMP)
        theirs = [fate(on_real, user, options, real_reason) for user, options, _ in SUBMISSIONS]
        their_quotas = [on_real(user, "qquota").stdout for user in (ANN, BOB, GUEST)]
        real.ok("qdel", "-u", "*")
    assert not (found := surprises(theirs)), found

    head = site.create().head
    head.write("dump", dump)
    imported = head.run("qyard", "import", "sge", "dump")
    assert "shell_start_mode: a script's #! line counts" in imported.stderr
    head.ok("qyard", "apply", "-", input=imported.stdout)
    sge = site.join("node1", "--memory", "4G").dialect("sge")
    site.await_node("node1", "up")

    def on_ours(user, *argv):
        return User(sge.directory, sge.environment, user).run(*argv)

    def our_reason(job):
        return head.task(int(job)).state == "pending" and head.ok("qyard", "why", job)

    ours = [fate(on_ours, user, options, our_reason) for user, options, _ in SUBMISSIONS]
    assert not (found := surprises(ours)), found
    for user, expected in zip((ANN, BOB, GUEST), their_quotas, strict=True):
        assert sorted(on_ours(user, "qquota").stdout.split("\n")) == sorted(expected.split("\n"))
