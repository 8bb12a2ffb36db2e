"""The same commands on real Slurm and on qyard. docs/slurm.md lists what is left out here."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import PATIENCE, Cluster
from peers import real_cluster
from qyard.local.home import host_name

pytestmark = pytest.mark.xdist_group("real-slurm")

FIRST_ID = 70000

# Each line of a scenario is run and recorded; `await` waits for a command to print something.
PRELUDE = r"""
mkdir "$0" && cd "$0" || exit
await() {
    local end=$((SECONDS + 40))
    until [ "$(eval "$2" 2>/dev/null)" = "$1" ]; do
        ((SECONDS < end)) || { echo "gave up at: $(eval "$2")"; return; }
        sleep 0.1
    done
}
state() { await "$2" "squeue -h -t all -o %T -j $1 | sort -u"; }
recorded() {
    await "$2" "sacct -nPX -o State,User -j $1 | cut -d'|' -f1 | xargs"
    # Slurm's database may hear of a job's end first, and then has a stand-in for its name.
    await "" "sacct -nPX -o JobName -j $1 | grep -x allocation"
}
while IFS= read -r -u 3 line; do
    echo "\$ $line"
    eval "$line" >.out 2>.err
    status=$?
    cat .out; sed 's/^/[stderr] /' .err; echo "[exit $status]"
done 3<<<"$1"
scancel --me
await "" "squeue -h"
"""

SCENARIOS = {
    "cluster": r"""
        sinfo
        sinfo -s
        sinfo -l
        sinfo -hNl
        sinfo -o %P
        sinfo -a -o '%P %G %l %p %c %m'
        sinfo -aho %F/%C
        sinfo -h -o '%n %f'
        sinfo -h -o "%P %a %l %D %t %N %c %m %C"
        sinfo -ahNO nodehost:100,gres:512,gresused:512,statelong
        sinfo -O partition,available,time,nodes,statecompact,cpusstate,memory,nodeaiot
        sinfo -p nosuch
        sinfo -t down
        sinfo -R
        sinfo -T
        scontrol show partition
        scontrol show part -o
        scontrol -a show -o partitions
        scontrol -a show -o reservations
        scontrol show licenses
        scontrol -o show nodes | grep -oE '(CPUTot|RealMemory|State|Partitions|CfgTRES)=\S*'
        scontrol show node nosuch
        scontrol show partition nosuch
        scontrol show config | grep -E '^(MinJobAge|ClusterName) '
        scontrol ping
        scontrol show hostnames 'n[01-03],gpu7'
        scontrol show hostname 'a[1-2]b[08-10]'
        scontrol show hostnames
        scontrol show hostlist n01,n02,n03,gpu7
        scontrol show hostlist b2,b1,b3,a
        scontrol show hostlistsorted b2,b1,b3,a
        squeue
        squeue -h
        squeue -M all
        sacct -j 99999
        sacctmgr show user nosuch
        sacctmgr show assoc where user=nosuch
        sacctmgr -nP show cluster format=cluster
        sshare | head -2
    """,
    "mistakes": r"""
        printf '#!/bin/sh\ntrue\n' >ok.sh
        : >empty.sh; sbatch empty.sh
        printf '#!/bin/sh\n#SBATCH --nosuch\n' >bad.sh; sbatch bad.sh
        printf '#!/bin/sh\n#SBATCH -J two words\n' | sbatch
        printf '#!/bin/sh\n#SBATCH -t 00::05:00\n' | sbatch
        sbatch nosuch.sh
        sbatch --nosuch ok.sh
        sbatch -Y ok.sh
        sbatch -J
        sbatch --time
        sbatch --hold=1 ok.sh
        sbatch --wrap true ok.sh
        sbatch -p nosuch ok.sh
        sbatch -t abc ok.sh
        sbatch --mem=abc ok.sh
        sbatch --mem=1T ok.sh
        sbatch -n 0 ok.sh
        sbatch -c x ok.sh
        sbatch -w nosuch ok.sh
        sbatch -C nosuch ok.sh
        sbatch --reservation=nosuch ok.sh
        sbatch -L nosuch ok.sh
        sbatch --gres=gpu:1 ok.sh
        sbatch --array=5-1 ok.sh
        sbatch --gpus=1 ok.sh
        sbatch -d nonsense ok.sh
        sbatch --signal=FOO ok.sh
        sbatch --mail-type=foo ok.sh
        sbatch --open-mode=x ok.sh
        sbatch --mem=1 --mem-per-cpu=1 ok.sh
        sbatch -M nosuch ok.sh
        srun
        srun -p nosuch true
        srun --mem=1T true
        srun --nosuch true
        salloc -p nosuch true
        squeue -j 99999
        squeue -h -j 99998,99999
        squeue -h -j 99999,99999
        squeue -j abc
        squeue -t nosuch
        squeue -u nosuch
        squeue --nosuch
        scancel
        scancel abc
        scancel 99999
        scancel -v 99999
        scancel -s FOO 99999
        scancel -s USR1 99999
        scancel -t nosuch
        scancel -u nosuch
        sacct -o nosuch
        sacct -j abc
        sacct -S abc
        sacct -s nosuch
        sacct -u nosuch
        sacct -nu root -o Account%256 '|' tail -1
        sacct stray
        scontrol nosuch
        scontrol show
        scontrol show nosuch
        scontrol show job 99999
        scontrol show job abc
        scontrol hold
        scontrol hold 99999
        scontrol hold abc
        scontrol requeue 99999
        scontrol update
        scontrol update JobId=99999 Name=x
        scontrol update NodeName=nosuch State=RESUME
        scontrol update PartitionName=nosuch State=UP
        scontrol delete PartitionName=nosuch
    """,
    "batch": r"""
        printf '#!/bin/bash\n#SBATCH -J hello -t 5\n#SBATCH -c2 --mem=100M\n' >hello.sh
        printf 'echo "$# arguments: $*"\necho err >&2\n#SBATCH -J late\n' >>hello.sh
        a=$(sbatch -W --parsable hello.sh a b); cat slurm-$a.out
        sbatch -W -J renamed -o %x.out -e %x-%u.err hello.sh; head renamed*
        printf '#!/bin/sh\necho from stdin\n' | sbatch -W -o in.out; cat in.out
        b=$(sbatch -W --parsable --wrap 'exit 3')
        c=$(sbatch -W --parsable --wrap 'kill -9 $$')
        d=$(sbatch -W --parsable -n2 --wrap 'srun true; srun -n2 false'); cat slurm-$d.out
        FOO=1 sbatch -QW -o x.out --export=BAR=2 --wrap 'echo "$FOO/$BAR"'; cat x.out
        sbatch --test-only hello.sh
        scontrol show job $a
        squeue -j $a
        squeue -t all -j $a,$b -S i -o '%i %T %r %R'
        recorded $a,$b,$c,$d 'COMPLETED FAILED FAILED FAILED'
        await '' "sacct -nP -j $a,$b,$c,$d | grep -e RUNNING -e allocation"
        sacct -j $a,$b,$c,$d -o JobID,JobName,Partition,AllocCPUS,State,ExitCode
        sacct -p -b -j $a
        sacct -nP -j $a -o jobidraw,user,group,start,end,timelimit,nodelist,nnodes,ncpus,reqmem
        sacct -nXP -j $a -o reqtres,reqmem --units=G --delimiter=';'
        sacct -X -j $b -o jobname%-5,ALLOC,time,state%3
        sacct -n -j $d.1 -o JobID,State
        scontrol hold $a
        scontrol update JobId=$a Name=x
    """,
    "environment": r"""
        printf '#!/bin/sh\nenv | grep -E "^(SLURM|ENVIRONMENT=)" | sort\n' >env.sh; chmod +x env.sh
        sbatch -QW -o env.out env.sh; cat env.out
        sbatch -QW -o env.%a -J named -c 2 --mem=100M -t 5 --array=4 env.sh; cat env.4
        sbatch -QW -o env.out --ntasks-per-node=2 --mem-per-cpu=10 env.sh; cat env.out
        srun ./env.sh
        salloc -Q -n2 ./env.sh
    """,
    "queue": r"""
        a=$(sbatch --parsable -J a-rather-long-name -n 2 -t 1-02:03:00 --wrap 'exec sleep 600')
        state $a RUNNING
        b=$(sbatch --parsable --hold --mem=1500 --comment=note -t 90 --wrap true)
        c=$(sbatch --parsable --begin=now+1hour --wrap true)
        d=$(sbatch --parsable --hold -a 1-20:2 --wrap true)
        e=$(sbatch --parsable -d afterok:$b --wrap true)
        await Dependency "squeue -h -j $e -o %r"
        await BeginTime "squeue -h -j $c -o %r"
        squeue -S i
        squeue -l -S i
        squeue -h --me -t PD -S -i
        squeue -h -S i -o '%i|%j|%T|%t|%r|%R|%l|%D|%C|%m|%P|%u|%V|%Z|%B|%N|%E|%k|%F|%K|%A'
        squeue -S i -O JobArrayID,StateCompact,Reason
        squeue -j $b -O 'jobid:.7|,name:3,state:.12,MinMemory:|,Comment:|,TimeLeft:|,SCT:'
        squeue -j $b -o 'x%5i|%.j|%.15j'
        squeue -j ${d}_5
        squeue -j ${d}_4
        squeue -hr -j $(sbatch --parsable -H -a 2-4,8 --wrap true) -o %i | sort
        squeue -h -n a-rather-long-name -o %i
        sinfo
        sinfo -h -o %C
        scontrol show job $b
        scontrol show job $d | head -1
        scontrol show job ${d}_4
        scontrol write batch_script $a -
        scontrol update JobId=$b Name=other TimeLimit=2:00:00
        scontrol update JobId=$b TimeLimit=+30
        squeue -h -j $b -o '%j %l'
        scontrol update JobId=$b Foo=1
        scontrol update JobId=$b TimeLimit=x
        scontrol update JobId=$b Partition=nosuch
        scontrol update JobId=$a NumCPUs=1
        scontrol requeue $b
        scontrol suspend $b
        scontrol resume $a
        scontrol release $a
        scancel ${d}_7 $c
        squeue -h -j $c,$d -o '%i %T' | cut -c-12
        scancel $c
        scancel -v $c
        scancel -t PENDING --me
        scancel -n a-rather-long-name
        state $a CANCELLED; cat slurm-$a.out
        recorded $a 'CANCELLED by 0'
        await 0:15 "sacct -nP -j $a.batch -o ExitCode"
        sacct -j $a -o JobID,JobName,State,ExitCode
    """,
    "arrays": r"""
        a=$(sbatch --parsable --array=1-9:2%2 --wrap 'exec sleep 600')
        await 'JobArrayTaskLimit None None' "squeue -h -j $a -o %r | sort | xargs"
        squeue -h -j $a -o '%i %F %K %T %R' | sort
        scancel ${a}_7
        squeue -h -j $a -t PD
        scancel $a; await '' "squeue -h -j $a"
        b=$(sbatch -W --parsable --array=0-2 --wrap 'exit $SLURM_ARRAY_TASK_ID')
        ls slurm-${b}_*
        recorded $b 'COMPLETED FAILED FAILED'
        sacct -X -j $b -o JobID,JobIDRaw,State,ExitCode
    """,
    "launching": r"""
        srun -n 2 -l printenv SLURM_PROCID | sort
        echo hello | srun cat
        srun sh -c 'exit 3'
        srun -n2 false
        srun -n2 sh -c 'test $SLURM_PROCID = 1 || sleep 0.3; false'
        srun nosuchcommand 2>lines; echo $?; sort lines >&2  # Two of Slurm's processes write them.
        srun -n2 -o 'o-%t-%3t-%n-%x' -J name true; ls o-*
        salloc -Q -n 2 srun hostname
        salloc sh -c 'exit 3'
        salloc -Q srun -n2 true
        srun --test-only true
        echo once | srun -n2 -i0 -l cat
        srun -n2 -m cyclic --mpi=none printenv SLURM_TASKS_PER_NODE SLURM_GTIDS
        salloc -Q -n2 srun -N1 --ntasks-per-node=1 -n1 printenv SLURM_STEP_TASKS_PER_NODE
        srun -n1 srun --overlap printenv SLURM_STEP_ID
    """,
    "accounts": r"""
        sacctmgr -i add user root account=root AdminLevel=Admin >/dev/null; true
        m() { sacctmgr -i "$@"; }; show() { sacctmgr -P show "$@"; }
        m add account Physics,chem Description=science Organization=lab Fairshare=5 GrpJobs=3
        m add account theory parent=physics GrpTRES=cpu=4,mem=2G,node=1 GrpWall=60 MaxJobs=2
        m add account physics
        m add account x parent=nosuch
        m add qos low
        m add qos high Priority=10 MaxWall=30 MaxTRESPerUser=cpu=2 Flags=DenyOnLimit >/dev/null
        m add user daemon account=theory Fairshare=3 MaxJobs=1
        m add user bin account=physics,theory DefaultAccount=physics
        m add user sys account=chem partition=batch AdminLevel=Operator
        m add user bin account=physics
        m add user games
        m add coordinator account=physics names=bin
        m add cluster cluster
        m modify account physics set GrpTRESMins=cpu=100,mem=1000 GrpTRESRunMins=cpu=50
        m modify account physics set MaxWall=1-2:00:00 MaxTRES=cpu=2 MaxSubmitJobs=5 | head -2
        m modify account theory set MaxTRESPerNode=cpu=1 MaxTRESMins=cpu=7 Priority=4 | head -2
        m modify account where name=theory set qos+=high DefaultQOS=high | head -2
        m modify user daemon where account=theory set MaxJobs=3 GrpSubmitJobs=9
        m modify user bin set DefaultAccount=theory
        m modify account chem set Description=molecules
        m modify account nosuch set MaxJobs=1
        m modify qos high set Priority=20 MaxJobsPerUser=3 | head -2
        sacctmgr show assoc
        sacctmgr show assoc tree format=Account,User,GrpTRES,MaxJobs
        sacctmgr show user withcoord
        sacctmgr show user daemon withassoc
        sacctmgr show account
        sacctmgr show account theory withassoc
        show account withcoord
        show assoc wopl format=account,user,maxjobs,maxwall
        show assoc account=physics withsubaccounts format=acc,user,maxcpus,grpmem,fairshare,parentn
        show assoc where user=bin,sys format=account,user,partition,qos,defaultqos | sort
        show assoc onlydefaults format=user,account | sort
        show user where adminlevel=operator
        show qos format=name,priority,flags,maxwall,maxtrespu,maxjobspu,description
        sacctmgr show qos | head -2
        sshare -a -m -P -o account,user,partition,rawshares
        sshare -U -u bin -P -o account,user
        sshare -a -A theory -P -o account,user
        sshare -l | head -2
        for r in AccountUtilizationByUser UserUtilizationByAccount; do sreport cluster $r; done
        sreport user top
        sreport -t hours cluster utilization | head -6
        sreport -P -t percent -T cpu,mem user top
        m delete coordinator account=physics names=bin
        m delete user bin account=physics
        m delete user daemon account=theory
        m delete user daemon account=theory
        m delete user bin,sys
        m delete account theory; m delete account physics; m delete account chem
        m delete qos low; m delete qos high
        show assoc
        qyard account users root --remove >/dev/null 2>&1; true
    """,
}

# Lines that real Slurm prints or not according to timing, and what docs/slurm.md lists.
OMITTED = re.compile(
    r"\[stderr\] \w+: (hint: |job \d+ (queued and waiting|has been allocated))"
    r"|\[stderr\] salloc: (Pending job allocation|Job allocation \d+ has been revoked)"
    r"|SLURM_(CONF|JOB_ACCOUNT|JOB_QOS|NODE_ALIASES|PRIO_PROCESS|TASK_PID|TOPOLOGY_ADDR\w*"
    r"|WORKING_CLUSTER|LAUNCH_NODE_IPADDR|SRUN_COMM_\w+|STEP_LAUNCHER_PORT|UMASK)="
)
MASKS = (
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}", "TIME"),
    (r"(?<= ) 0:\d\d(?= )", "SPENT"),
    (r"\b(RunTime|Priority|Account|QOS|AllocNode:Sid|Scheduler|TRES(?==.*billing))=\S+", r"\1=*"),
    (r" *\bHOST\b *", " HOST "),
)

# Slurm has one line for tasks that fail alike only if it reaps them together; qyard always has.
REAPED_APART = re.compile(r"(?m)^(.*: )task ([01])(: Exited .*)\n\1task (?!\2)[01]\3$")


@pytest.fixture(scope="module")
def sites():
    base = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    base.chmod(0o755)
    ours = Cluster(base)
    settings = {"PEER_ACCOUNTING": "1", "PEER_SLURM_CONF": f"FirstJobId={FIRST_ID}"}
    try:
        with real_cluster("slurm", base, **settings) as real:
            ours.up().client.configure("cluster_name", "cluster")
            ours.ok("qyard", "cancel", ours.submit("--hold", "-a", f"1-{FIRST_ID}", "--", "true"))
            yield (real, "node1"), (ours.dialect("slurm"), host_name())
    finally:
        ours.tear_down()
        shutil.rmtree(base)


def comparable(transcript, directory, host):
    text = "\n".join(line for line in transcript.split("\n") if not OMITTED.match(line))
    text = text.replace(str(directory), "DIRECTORY").replace("] /usr/bin/", "] ")
    text = "\n".join(
        line if line.startswith("$ ") else re.sub(rf"\b{re.escape(host)}\b", "HOST", line)
        for line in text.split("\n")
    )
    for pattern, mask in MASKS:
        text = re.sub(pattern, mask, text)
    ids = {}
    return re.sub(
        r"(?<!\d)7\d{4}(?!\d)", lambda match: ids.setdefault(match[0], f"ID{len(ids):03}"), text
    )


@pytest.mark.parametrize("name", SCENARIOS)
def test_commands_answer_as_real_slurm_does(sites, name):
    lines = [line.strip() for line in SCENARIOS[name].strip().split("\n")]
    runs = [shell.popen("bash", "-c", PRELUDE, name, "\n".join(lines)) for shell, _ in sites]
    try:
        outputs = [run.communicate(timeout=2 * PATIENCE)[0].decode() for run in runs]
    finally:
        for run in runs:
            run.kill()
    real, ours = (
        comparable(output, shell.directory, host)
        for output, (shell, host) in zip(outputs, sites, strict=True)
    )
    real = REAPED_APART.sub(r"\1tasks 0-1\3", real)
    assert real.count("[exit ") == len(lines)
    assert ours == real
    assert "gave up" not in ours
