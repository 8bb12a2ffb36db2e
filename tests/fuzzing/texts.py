"""What people write: directives, lists of hosts and indices, units, qmgr and policy files."""

import io
import os
from contextlib import suppress
from functools import partial

from fuzzing.table import target

from harness import ROOT
from qyard.command.context import Context
from qyard.command.scripts import clean_script
from qyard.dialects import registry
from qyard.dialects.nqs import qmgr as nqs_qmgr
from qyard.dialects.nqs import qmgr_language as nqs_language
from qyard.dialects.pbs import qmgr_language as pbs_language
from qyard.formats import hostlist, policy_files
from qyard.local.home import Home
from qyard.model import indices, units
from qyard.model.errors import Cause, QyardError
from qyard.wire.framing import pack


class _Confined(Context):
    """It starts no cluster, and the files that a directive names are looked for in one place."""

    def __init__(self, directory):
        streams = (io.TextIOWrapper(io.BytesIO()) for _ in range(3))
        super().__init__({"HOME": str(directory)}, *streams, 0o022, Home(f"{directory}/state"))
        self.directory, self.client.start = str(directory), self._refuse

    def _refuse(self):
        raise QyardError("there is no cluster", Cause.UNREACHABLE)

    def path(self, given):
        return os.path.join(self.directory, given.replace("/", "_"))


def _directives(dialect, data, directory):
    context, script = _Confined(directory), clean_script(data, "/job.sh")
    context.dialect = dialect
    registry.dialect_of(script.text)
    job = registry.load(dialect, "submission").from_script(script, (), (), context)
    pack(job)
    assert all(warning.isprintable() for warning in job.spec.warnings), job.spec.warnings


HEADERS = {
    "slurm": (
        "#SBATCH",
        "-J 'a b' -t 1-02:03:04 --mem=4G -c2",
        "-N 2-4 -n8 --ntasks-per-node=4 -m cyclic",
        "--array=1-9:2%3 -o out.%A_%4a -e %x.err",
        "-d afterok:12_3:13,singleton --begin=now+1hour",
        "-w n[01-02],gpu7 -x n9 -C 'a&b' --gres=gpu:a100:2",
        "--signal=B:USR1@60 -L a:2,b --mail-type=END,FAIL --export=ALL,A=b --nice=5",
        "--begin=2031-01-31T08:00 --mem-per-cpu=1G --gpus-per-node=1 --exclusive",
    ),
    "pbs": (
        "#PBS",
        "-N a -l walltime=1:30:00,mem=2gb -p 3",
        "-l select=2:ncpus=2:mem=3gb:mpiprocs=2+1:ngpus=1 -l place=scatter:excl",
        "-l nodes=2:ppn=2:fast+n1,pmem=1gb",
        "-J 1-9:2%3 -o host:/out.^array_index^ -j oe -k oe",
        "-W depend=afterok:12[]:13.head,umask=027 -a 203101310800.05",
        "-W stagein=a@host:/b -v A=1,B='x,y' -m abe -M a@example.org -S /bin/sh@host",
    ),
    "sge": (
        "#$",
        "-N a -l h_rt=1:0:0,h_vmem=1.5G -cwd -j y",
        "-pe omp 2-4 -t 1-9:2 -tc 3 -o out.$JOB_ID.$TASK_ID",
        "-a 203101310800.05 -m bea -M a@example.org -v A=1,B -ac note=a -p -5",
        "-soft -l arch=lx* -hard -r y -S /bin/sh -e :/err -binding linear:1",
    ),
    "nqs": (
        "#QSUB",
        "-r a -lt '21:10.5, 20:00' -lM 1.5mw -ln 5",
        "-a '11pm tues.' -eo -o host:/out -p 31 -q batch",
        "-a '01-Jan-2031 12:31 PDT' -mb -me -mu a@example.org -s /bin/sh -x -lf 1gb",
    ),
    "nqsv": (
        "#PBS",
        "-N a -l elapstim_req=1:00:00,memsz_job=2gb -b 2 -T openmpi",
        "-l cpunum_job=2 -o out.%r -j o -v A=1 -a 203101310800",
    ),
}
for _dialect, (_mark, *_lines) in HEADERS.items():
    _options = registry.load(_dialect, "submission").GRAMMAR.options
    target(
        f"{_dialect}-directives",
        [f"#!/bin/sh\n{_mark} {line}\ntrue\n" for line in _lines],
        [f"\n{_mark} ", *(f" {name} " for each in _options for name in each.names.split())],
    )(partial(_directives, _dialect))


@target("host-lists", ["n[01-03,7],gpu7", "r[1-2]n[08-10] login", "n9,n10,n011"])
def _host_lists(data, _):
    hosts = hostlist.expand(os.fsdecode(data))
    assert hostlist.expand(hostlist.compress(hosts)) == hosts


@target("index-ranges", ["1-100:7%4", "1,4,7-9,3-8:2", "12_[1-5,9].other", "12_3"])
def _index_ranges(data, _):
    text = os.fsdecode(data)
    if "_" in text:
        ref = indices.parse_ref(text)
        again = indices.parse_ref(str(ref))
        assert (again.job, again.indices) == (ref.job, indices.normalise(ref.indices))
    else:
        runs, _ = indices.parse_array(text)
        again = indices.parse_indices(indices.format_indices(runs))
        assert sum(run.count for run in again) == sum(run.count for run in runs)
        assert (again[0].first, again[-1].last) == (runs[0].first, runs[-1].last)


@target("units", ["1.5GiB", "1h30m", "1-12:00:00", "SIGUSR1", "+2h", "2030-01-31T08:00+01:00"])
def _units(data, _):
    text, refusals = os.fsdecode(data), []
    readers = (
        (units.parse_size, units.exact_size),
        (units.parse_duration, units.format_duration),
        (units.parse_integer, str),
        (units.parse_signal, str),
        (units.parse_flag, str),
        (partial(units.parse_moment, now=1_800_000_000), None),
    )
    for parse, write in readers:
        try:
            value = parse(text)
        except QyardError as refusal:
            refusals.append(refusal)
        else:
            assert write is None or parse(write(value)) == value
    if len(refusals) == len(readers):
        raise refusals[len(data) % len(readers)]


@target(
    "pbs-qmgr",
    [
        "create queue a queue_type=execution,resources_max.walltime = 1:00:00; p s # note",
        "set server managers += 'a@b',c@d, \\\n comment=\"x; y\"\nunset node n1,n2 comment",
        "s q a max_run=[u:PBS_GENERIC=2],[g:lab=3]",
    ],
    [*pbs_language.VERBS, *pbs_language.OBJECTS],
)
def _pbs_qmgr(data, _):
    for statement in pbs_language.statements(os.fsdecode(data).splitlines()):
        assert pbs_language.parse(statement).verb in pbs_language.VERBS


@target(
    "nqs-qmgr",
    ["create batch_queue a priority=5; sho q # note", "set destination=(a, b@c) 'pipe'"],
    sorted({word for name in nqs_qmgr._COMMANDS for word in name.split()}),
)
def _nqs_qmgr(data, _):
    for words in nqs_language.commands(os.fsdecode(data)):
        assert nqs_language.split_command(words, nqs_qmgr._COMMANDS)[0] in nqs_qmgr._COMMANDS


def _policy_file(name, data, directory):
    path = directory / "file"
    path.write_bytes(data)
    try:
        declared, remarks = policy_files.read({name: str(path)})
    finally:
        with suppress(FileNotFoundError):
            path.unlink()
    pack(declared)
    assert all(remark.isprintable() for remark in remarks), remarks


_MORE_POLICY = {
    "nodes": "n1:ts np=4 gpus=2 fast big\nn[2-3] np=2 # note\n",
    "dedicated_time": "04/15/2031 12:00 04/15/2031 15:30\n",
    "holidays": "YEAR 2031\nweekday 0600 1730\nsaturday none all\n359 Dec 25 Christmas\n",
    "resource_group": "lab 50 root 10\nada 51 lab 5\n",
    "sched_config": 'job_sort_key: "ncpus HIGH" prime\nhalf_life: 24:00:00\n',
    "config": "$max_load 2.5\n$ideal_load 2\n$usecp *:/home /home\n",
}
for _name in policy_files.READERS:
    _base = os.path.basename(_name)
    _samples = [(ROOT / "examples/cplant" / _name).read_bytes(), _MORE_POLICY[_base]]
    target(f"policy-{_base}", _samples)(partial(_policy_file, _name))
