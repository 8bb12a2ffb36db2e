"""The same commands on real Grid Engine and on qyard. docs/grid-engine.md lists what may differ."""

import re
import shutil
import tempfile
from difflib import unified_diff
from pathlib import Path

import pytest

import qyard
from harness import eventually
from peers import real_cluster
from qyard.model.actions import Cancel

pytestmark = pytest.mark.xdist_group("real-sge")

VARYING = {
    r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT[\d:]{8}": "TIME",
    r"\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}": "TIME",
    r"all\.q@[\w.-]+ *": "all.q@HOST ",
    r"(?<=0/\d/\d {10})[\d.]+ +|(?<=<load_avg>)[\d.]+": "LOAD",
    r"(?<=[ >])[01]\.\d{5}(?=[ <])": "PRIORITY",
}
FILES = {
    ".sge_request": "-cwd\n",
    "hello.sh": '#!/bin/sh\n#$ -N hello\n#$ -l h_rt=0:5:0\necho "$# arguments: $*"; echo err >&2\n',
    "env.sh": "#!/bin/sh\n"
    "env | grep -E '^(SGE_(TASK|STD|CWD|O_[WHS]|A)|JOB_[IN]|N[SHQ]|QUEUE|PE=|RE[QS]|ARC|HOST)'"
    ' | sort\n[ -z "$PE_HOSTFILE" ] || cat "$PE_HOSTFILE"\n',
}


@pytest.fixture(scope="module")
def real():
    base = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    try:
        with real_cluster("gridengine", base) as shell:
            text = shell.ok("qconf", "-sconf")
            prompt = text.replace(
                "accounting=true", "accounting_flush_time=00:00:00 accounting=true"
            )
            shell.ok("qconf", "-Mconf", shell.write("global", prompt))
            yield shell
    finally:
        shutil.rmtree(base)


class Both:
    def __init__(self, real, cluster):
        self.real, self.cluster, self.ours = real, cluster, cluster.dialect("sge")
        self.differences = []
        client = cluster.client
        client.create_queue("all.q", {})
        client.configure("default_queue", "all.q")
        client.remove_queue("batch")
        self.host = client.status().nodes[0].name
        for shell in (real, self.ours):
            for name, text in FILES.items():
                shell.write(name, text)

    def answer(self, shell, command):
        host = "node1" if shell is self.real else self.host
        done = shell.run("bash", "-c", command.replace("@HOST@", host))
        text = f"{done.stdout}--- stderr\n{done.stderr}--- exit {done.returncode}"
        text = text.replace(str(shell.directory), "WORK").replace(shell.environment["HOME"], "HOME")
        for pattern, word in VARYING.items():
            text = re.sub(pattern, word, text)
        return re.sub(rf"\b{re.escape(host)}\b *", "HOST ", text)

    def same(self, *commands):
        for command in commands:
            expected, found = self.answer(self.real, command), self.answer(self.ours, command)
            if found != expected:
                lines = unified_diff(expected.split("\n"), found.split("\n"), "real", "qyard", n=1)
                self.differences.append("\n".join((f"$ {command}", *map(str.strip, lines))))

    def submit(self, command):
        """The two spend ids differently, so the one that is behind skips some first."""
        client, number = self.cluster.client, 0
        while number < client.status().next_job:
            spent = self.real.ok("qsub", "-terse", "-h", "-b", "y", "true").strip()
            self.real.ok("qdel", spent)
            number = int(spent) + 1
        if gap := number - client.status().next_job:
            filler = client.submit(qyard.make_job(["true"], array=f"1-{gap}", hold=True))
            client.control(Cancel(), [filler])
        self.same(command)
        return number

    def until(self, condition):
        for shell in (self.real, self.ours):
            eventually(lambda: not shell.run("bash", "-c", condition).returncode, condition)  # noqa: B023

    def verify(self):
        assert not self.differences, "\n\n".join(self.differences)


@pytest.fixture
def both(real, cluster):
    yield Both(real, cluster)
    real.run("qdel", "-u", "*")
    eventually(lambda: not real.ok("qstat"), "the real queue to empty")


def test_jobs_that_run_to_their_end(both):
    first = both.submit("qsub -sync y hello.sh a b")
    both.same(f"head hello.[oe]{first}")
    job = both.submit("qsub -sync y -terse -N new -j y -o '$JOB_NAME-$JOB_ID.log' hello.sh")
    both.same(f"cat new-{job}.log")
    failed = both.submit("echo 'exit 3' | qsub -sync y")
    killed = both.submit("echo 'kill -9 $$' | qsub -sync y")
    late = both.submit("qsub -sync y -l h_rt=1 -b y sleep 600")
    array = both.submit("echo 'exit 2' | qsub -terse -sync y -t 3 -N codes")
    both.same("ls codes.*")
    both.submit("qsub -sync y -j y -o 1.out env.sh && cat 1.out")
    both.submit("qsub -sync y -o 2.out -N named -pe smp 2 -t 4 env.sh && cat 2.out")
    both.submit("echo 'echo $FOO,$BAR' | FOO=1 qsub -sync y -o x.out -v BAR=2")
    last = both.submit("echo 'echo $FOO,$BAR' | FOO=1 qsub -sync y -o x.out -V -hold_jid 9999")
    both.same("cat x.out")
    both.until(f"qacct -j {last}")
    unmeasured = "sed -E 's/^(ru_[a-z]*|cpu|mem|iow?|maxvmem) .*/\\1/'"
    both.same(*(f"qacct -j {job} | {unmeasured}" for job in (first, failed, killed, late, array)))
    both.same("qacct -j 9999", "qacct -j nosuch", "qacct -o | head -2", "qacct | head -3")
    both.verify()


def test_listing_and_controlling_jobs(both):
    both.same("qstat", "qstat -xml", "qstat -f", "qhost | head -3", "qhost -xml | head -15")
    wide = both.submit("qsub -N a-rather-long-name -pe smp 2 -b y sleep 600")
    both.until("qstat | grep ' r '")
    waiting = both.submit("qsub -b y sleep 600")
    held = both.submit(
        "qsub -h -N full -o o -e e -i /dev/null -S /bin/sh -l h_rt=60,h_vmem=1G -q all.q -t 1-5 "
        "-tc 2 -r y -m be -M a@b -ac k=v -a 203001010000 -notify -R y -pe smp 2 -b y true x"
    )
    after = both.submit("qsub -hold_jid full -b y true")
    views = (
        "",
        "-u '*'",
        "-s p",
        "-s rs",
        "-s h",
        "-f",
        "-r",
        "-xml",
        "-f -xml",
        "-xml -r",
        "-g d",
        "-g t",
        "-g t -xml",
    )
    both.same(*(f"qstat {view}" for view in views), "qstat -q all.q -s r", "qstat -ext -s p")
    both.same("qstat -g c | cut -c1-31,39-", "qstat -u nobody", "qstat -q nosuch")
    own = "grep -vE '^(sge_o_path|env_list|scheduling info|usage|version|  )'"
    both.same(*(f"qstat -j {job} | {own}" for job in (wide, waiting, held, after)))
    tags = "JB_job_n|JB_ja_tasks|JAT_task_n|CE_name|CE_stringval|QR_name|PN_path|RN_|djob_info"
    both.same(*(f"qstat -xml -j {job} | grep -E '{tags}'" for job in (wide, held)))
    both.same(
        "qstat -j 9999",
        "qstat -j 9998,9999",
        "qstat -xml -j 9999",
        "qhost -q | tail -1",
        "qhost -j | tail -4",
        "qrsh -inherit @HOST@ true",
        f"JOB_ID={wide} SGE_TASK_ID=undefined qrsh -inherit @HOST@ true 2>&1 | head -1",
        f"qhold {waiting}",
        "qstat -s hu",
        f"qrls {waiting}",
        f"qrls {held}; qhold {held}",
        "qhold 9999",
        "qrls nosuch",
        f"qalter -N other -R y {waiting}",
        f"qalter -l h_rt=5 -o a -e b -q all.q -r y -m e -M x -pe smp 1 -j y -ac a=b {waiting}",
        f"qalter -p -1 -hold_jid {wide} {after}",
        f"qalter -tc 1 {held}",
        f"qstat -j {waiting} | {own}",
        "qalter -N x 9999",
        f"qmod -sj {wide}",
        f"qmod -sj {wide}",
        "qstat -s s",
        f"qmod -usj {wide}",
        f"qmod -usj {wide}",
        f"qmod -rj {wide}",
        f"qmod -cj {wide}",
        f"qmod -sj {after}",
        "qmod -sj 9999",
        f"qdel {held}.4-5",
        f"qdel {held} -t 2",
        f"qdel {held}.77",
        f"qdel {held}.1x",
        f"qdel {waiting} {after}",
        f"qdel {waiting}",
        "qstat",
        "qdel full",
        "qdel nosuchname",
        "qdel -u nobody",
        f"qdel {wide}",
    )
    both.verify()


def test_arrays_and_the_error_state(both):
    array = both.submit("qsub -t 1-10:2 -tc 2 -N arr -b y sleep 600")
    both.until("[ $(qstat | grep -c ' r ') = 2 ]")
    both.same("qstat", "qstat -g d", "qstat -g t", "qstat -xml", f"qdel {array}.9", "qstat")
    both.same(f"qmod -sj {array}.1", f"qmod -usj {array}.1", f"qdel {array}")
    both.until('[ -z "$(qstat)" ]')
    broken = both.submit("echo 'exit 100' | qsub -N e100")
    both.submit(f"qsub -hold_jid {broken} -b y true")
    both.until("qstat | grep Eqw")
    both.same("qstat", "qdel -u root")
    both.verify()


def test_refusals_of_qsub(both):
    options = (
        *("-nosuch", "-l nosuch=1", "-l h_rt=abc", "-l h_rt=10:00", "-l h_vmem=x", "-pe nosuch 2"),
        *("-pe smp x", "-pe smp 0", "-N 1abc", "-N a/b", "-N a:b", "-N a@b", "-N 'a*'", "-a abc"),
        *("-j x", "-w x", "-m x", "-p 2000", "-t a", "-t 0-3", "-t 1-3:0", "-tc 2", "-w v"),
        "-hold_jid_ad 1",
    )
    both.same(*(f"qsub {each} hello.sh" for each in options))
    both.same("qsub nosuch.sh", "qsub -N", "qsub </dev/null", "qsub -b y")
    explained = ("-q nosuch", "-w e -pe smp 3")
    both.same(
        *(f"set -o pipefail; qsub {each} hello.sh 2>&1 | grep -v ^qsub:" for each in explained)
    )
    both.verify()


def test_administration(both):
    both.same(*(f"qconf {option}" for option in ("-sql", "-ss", "-sh", "-sel", "-sm", "-sp smp")))
    both.same(
        "qconf -sq all.q | grep -vE '^(hostlist|pe_list|tmpdir|shell_start_mode)'",
        "qconf -sc | grep -E '^(#|h_rt|arch)'",
        "qconf -sp smp | sed s/smp/mine/ >pe; qconf -sq all.q | sed s/all.q/q2/ >q2",
        "echo 'rsh_command builtin' >@HOST@",
        "qmod -d all.q",
        "qmod -d all.q",
        "qstat -f",
        "qmod -e all.q",
        "qmod -sq all.q",
        "qmod -usq all.q",
        "qmod -cq all.q",
        "qmod -d nosuch",
    )
    changes = (
        *("-Ap pe", "-Ap pe", "-Mp pe", "-mattr pe slots 3 mine", "-sp mine", "-dp mine"),
        *("-dp mine", "-Mp pe", "-sp nosuch", "-Aq q2", "-Aq q2", "-Mq q2", "-sql", "-sq nosuch"),
        *("-mattr queue slots 1 q2", "-mattr queue h_rt 01:00:00 q2", "-mattr queue slots 3 no"),
        *("-sq q2 | grep -E '^(slots|h_rt)'", "-dq q2", "-dq q2", "-Aq nosuch", "-nosuch"),
        *("-am daemon", "-am daemon", "-sm", "-dm daemon", "-dm daemon", "-ao daemon", "-so"),
        *("-do daemon", "-so", "-as @HOST@", "-ah @HOST@", "-sconfl", "-sconf @HOST@"),
        *("-Aconf @HOST@", "-Aconf @HOST@", "-Mconf @HOST@", "-sconfl", "-sconf @HOST@"),
        *("-dconf @HOST@", "-sconfl", "-se global", "-sprjl", "-srqsl", "-scall", "-sckptl"),
    )
    both.ours.ok("qconf", "-dconf", both.host)  # `qyard up --cpus` must survive this.
    both.same(*(f"qconf {change}" for change in changes))
    both.verify()
