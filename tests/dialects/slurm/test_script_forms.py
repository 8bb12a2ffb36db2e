"""Job scripts as people write them."""

import io
import os
import time

import pytest

from qyard.command.context import Context
from qyard.command.scripts import clean_script
from qyard.dialects.slurm import values
from qyard.dialects.slurm.submission import from_script
from qyard.formats import hostlist
from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, format_indices
from qyard.model.spec import WarningSignal, unpack_environment

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def read(scratch):
    """What a script asks for, with no cluster running."""

    def read(text, array=(), **environment):
        streams = [io.TextIOWrapper(io.BytesIO()) for _ in range(3)]
        context = Context(environment, *streams, 0o022, Home(str(scratch / "state")))
        context.dialect, context.command, context.directory = "slurm", "sbatch", str(scratch)
        return from_script(clean_script(os.fsencode(text), "/job.sh"), [], array, context)

    return read


def header(*lines):
    return "#!/bin/sh\n" + "".join(f"#SBATCH {line}\n" for line in lines) + "true\n"


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("--mem=1G", "memory", GIB),
        ("--mem 1G", "memory", GIB),
        ("--mem=500", "memory", 500 * MIB),
        ("--mem=4g", "memory", 4 * GIB),
        ("--mem=4gb", "memory", 4 * GIB),
        ("--mem=4GB", "memory", 4 * GIB),
        ("--mem=1025K", "memory", 2 * MIB),
        ("--mem=0", "exclusive", True),
        ("-n2 -c3 --mem-per-cpu=100M", "total_memory", 600 * MIB),
        ("-N1 -n4", "layout", None),
        ("--ntasks-per-node=4", "layout", None),
        ("-n4 --ntasks-per-node=2", "least_nodes", 2),
        ("-w a,b", "least_nodes", 2),
        ("-N1 -w a,b", "nodes", ("a", "b")),
        ("-N2 --mem=1G", "total_memory", 2 * GIB),
        ("-N2 --gres=gpu:V100:2", "total_gpus", 4),
        ("--gres=gpu:V100", "gpu_type", "v100"),
        ("--gres=mps:30", "gpus", 0.3),
        ("-N2 -G3 --mem-per-gpu=1G", "total_memory", 3 * GIB),
        ("-G4 --gpus-per-node=2", "least_nodes", 2),
        ("-G2 --ntasks-per-gpu=3", "cpus", 6),
        ("-G2 --cpus-per-gpu=3", "cpus", 6),
        ("-C 'a&(b|c)'", "features", (("a",), ("b", "c"))),
        ("-C 'a&b|c'", "features", (("a", "c"), ("b", "c"))),
        ("-c4", "cpus", 4),
        ("-c 4", "cpus", 4),
        ("-N 1-4 --tasks-per-node=2", "cpus", 2),
        ("-n 8 --overcommit", "cpus", 1),
        ("-n 2 --mincpus=5", "cpus", 5),
        ('-J "a #1"', "name", b"a #1"),
        ("-J 'a b'", "name", b"a b"),
        (r"-J a\ b", "name", b"a b"),
        ("-J a  # note", "name", b"a"),
        ("-J a -J b", "name", b"b"),
        ("", "name", b"job.sh"),
        ("--err=f", "stderr", b"f"),
        ("--depend=afterok:3?afterany:4", "any_dependency", True),
        ("-t 90", "time_limit", 5400),
        ("-t 1:30", "time_limit", 120),
        ("-t 7:0:0", "time_limit", 7 * 3600),
        ("-t 2-0", "time_limit", 2 * 86400),
        ("-t 0-1:30", "time_limit", 5400),
        ("-t 1-2:3:4", "time_limit", 86400 + 7440),
        ("-t 0:2:0", "time_limit", 120),
        ("-t 0:90", "time_limit", 120),
        ("-t 0", "time_limit", 0),
        ("-t UNLIMITED", "time_limit", 0),
        ("-A physics", "account", "physics"),
        ("--qos=normal", "qos", "normal"),
        ("-a 0-9:3%2", "throttle", 2),
        ("-a 1 -o %x_%A_%3a.out", "stdout", b"{name}_{job}_{index:3}.out"),
        ("-o %j.%J.%N.%u.%%.{job}", "stdout", b"{number}.{number}.{host}.{user}.%.{{}job}"),
        (r"-o 'a\%j'", "stdout", b"a%j"),
        ("--signal=USR2@90", "warning_signal", WarningSignal(12, 90, "steps")),
        ("--signal=B:10", "warning_signal", WarningSignal(10, 60, "main")),
        ("--mail-type=BEGIN --mail-type=end,FAIL", "mail_events", ("start", "end", "fail")),
        ("--mail-user=a@b.org", "mail_to", ("a@b.org",)),
        ("--no-requeue", "rerunnable", False),
        ("--no-requeue --requeue", "rerunnable", True),
        ("--nice", "priority", -100),
        ("--reservation=r", "reservation", "r"),
        ("--priority=10007", "priority", 7),
        ("-L a:2,b --gres=c:3", "resources", {"a": 2, "b": 1, "c": 3}),
        ("-x n[1-2]", "excluded_nodes", ("n1", "n2")),
        ("-A '' --qos= --gres=gpu:0 --gpus=0 -C '' --tmp=0", "resources", {}),
    ],
)
def test_what_slurm_accepts_keeps_its_meaning(read, line, field, value):
    spec = read(header(line)).spec
    assert getattr(spec, field) == value
    assert spec.warnings == ()


@pytest.mark.parametrize(
    ("text", "field", "value", "warning"),
    [
        (header("-t 2h"), "time_limit", 7200, "line 2: -t: read as 2h"),
        (header("-t 60.0"), "time_limit", 3600, "read as 1h"),
        (header("--mem=1.5G"), "memory", 1536 * MIB, "1536M"),
        (header("--mem=4GiB"), "memory", 4 * GIB, "4096M"),
        (header("-c2").replace("\n", "\r\n"), "cpus", 2, "line ends"),
        ("\ufeff" + header("-c2"), "cpus", 2, "byte order mark"),
        ("#SBATCH -c2\ntrue\n", "cpus", 2, "no #!"),
        ("#!/bin/sh\nset -e\n#SBATCH -c2\n", "cpus", 0, "line 3: ignored"),
        ("#!/bin/sh\n  #SBATCH -c2\n", "cpus", 0, "line 2: ignored"),
        (header("-o $HOME/x"), "stdout", b"$HOME/x", "$HOME is not expanded"),
        ("#!/bin/sh\n#PBS -l ncpus=3\n#SBATCH -c2\n", "cpus", 2, "#PBS lines were not read"),
        (header("--hint=nomultithread"), "cpus", 0, "--hint: ignored"),
        (header("--mail-type=END,TIME_LIMIT_80"), "mail_events", ("end",), "TIME_LIMIT_80"),
        (header("--mail-type=END --mail-user=<you>"), "mail_events", (), "not a mail address"),
        (header("-p a,b"), "queue", "a", "the first is used"),
        (header("-M other"), "queue", "", "only sbatch"),
        (header("-H -D /no/such"), "directory", b"/no/such", "does not exist yet"),
    ],
)
def test_a_slip_with_one_meaning_is_accepted_with_a_warning(read, text, field, value, warning):
    spec = read(text).spec
    assert getattr(spec, field) == value
    assert [each for each in spec.warnings if warning in each], spec.warnings


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("-J a (the name)", "put # before a comment"),
        ("-J two words", "'two words'"),
        ('-J "open', "never closed"),
        ("--ntask-per-node=2", "--ntasks-per-node"),
        ("--time", "needs a value"),
        ("\u2013-mem=1G", "EN DASH, not a hyphen; write: --mem=1G"),
        ("--time = 10", "#SBATCH --time=10"),
        ("-t 00::05:00", "D-H:M:S"),
        ("--mem=1G --mem-per-cpu=1G", "--mem"),
        ("--mem=lots", "4G"),
        ("-a 5-1", "backwards"),
        ("-d afterok:", "afterok:12:13"),
        ("-d afterok:1+10", "not supported"),
        ("-d afterok:1,afterany:2?after:3", "not with both"),
        ("-D /no/such", "does not exist"),
        ("--test-only", "qyard check"),
        ("--wrap=true", "command line"),
        ("-N 2-1", "such as 1 or 1-4"),
        ("-N 1 -n 4 --ntasks-per-node=2", "4 tasks need 2 nodes"),
        ("-N 3 -G 2", "cannot be shared by 3 nodes"),
        ("-F /no/such", "cannot read"),
        ("-m plane=2", "block or cyclic"),
        ("--gres=gpu:a:1,gpu:b:1", "one type"),
        ("--gres=shard:9", "gpu:N"),
        ("-n2 --gpus-per-task=1 -G3", "different totals"),
        ("--mem-per-gpu=1G", "no GPUs"),
        ("-C 'a&'", "intel&(ib|opa)"),
        ("-C 'a)'", "intel&(ib|opa)"),
        ("-C '[a|b]'", "not supported"),
        ("--tmp=10G", "not counted"),
    ],
)
def test_a_refusal_names_the_line_and_the_fix(read, line, advice):
    with pytest.raises(QyardError) as refusal:
        read(header("-c1", line))
    assert str(refusal.value).startswith("line 3: ")
    assert advice in str(refusal.value)


def test_comments_and_blank_lines_do_not_end_the_header(read):
    lines = (
        "#! /bin/bash -l",
        "",
        "# note",
        "##SBATCH -c9",
        "# SBATCH -c9",
        "#SBATCH",
        "#SBATCH -c2",
    )
    spec = read("\n".join(lines)).spec
    assert (spec.cpus, spec.warnings) == (2, ())


def test_arrays_and_their_default_output(read):
    assert read(header()).spec.stdout == b"slurm-{job}.out"
    assert format_indices(read(header("--array=0-9:3%2")).array) == "0-9:3"
    assert format_indices(read(header("--array=1,4,7")).array) == "1,4,7"
    job = read(header("--array=0-9"), array=(Indices(3, 4),))
    assert job.array == (Indices(3, 4),)
    assert job.spec.stdout == b"slurm-{job}_{index}.out"
    assert job.payload.variables[b"SLURM_ARRAY_TASK_COUNT"] == b"2"


@pytest.mark.parametrize(
    ("export", "expected"),
    [
        ("ALL", {"A": "1", "B": "2"}),
        ("NONE", {}),
        ("A", {"A": "1"}),
        ("ALL,B=x=y", {"A": "1", "B": "x=y"}),
        ("""'C="1,2",B'""", {"B": "2", "C": "1,2"}),
    ],
)
def test_export_chooses_the_environment(read, export, expected):
    job = read(header(f"--export={export}"), A="1", B="2")
    found = {n.decode(): v.decode() for n, v in unpack_environment(job.payload.environment).items()}
    assert {name: value for name, value in found.items() if len(name) == 1} == expected
    assert found["PATH"].split(":")[0].endswith("/bin/slurm")


def test_start_times():
    def local(text, **how):
        return time.localtime(values.moment(text, **how))

    assert local("2030-01-31T08:05")[:6] == (2030, 1, 31, 8, 5, 0)
    assert local("2030-01-31")[:6] == (2030, 1, 31, 0, 0, 0)
    assert local("01/31/30-8:05:07")[:6] == (2030, 1, 31, 8, 5, 7)
    assert local("013130")[:3] == (2030, 1, 31)
    assert local("4pm")[3:5] == local("teatime")[3:5] == local("16:00")[3:5] == (16, 0)
    assert values.moment("midnight", past=True) <= time.time() < values.moment("tomorrow")
    assert values.moment("now-2days") < time.time() < values.moment("now+90minutes")
    for bad in ("", "soon", "25:00", "2030-02-30", "now+"):
        with pytest.raises(QyardError):
            values.moment(bad)


def test_dependency_lists():
    def read(text):
        return [str(each) for each in values.dependencies(text)[0]]

    assert read("afterok:1:2") == read("afterok:1,2") == ["afterok:1", "afterok:2"]
    assert read("7") == ["afterany:7"]
    assert read("aftercorr:3,after:4_2,afternotok:5_*,singleton") == [
        "aftereach:3",
        "after:4_2",
        "afternotok:5",
        "singleton",
    ]


def test_host_lists():
    for text in ("n[01-03,07],gpu7", "n[9-11]", "a,b1", "n[099-100]"):
        assert hostlist.compress(hostlist.expand(text)) == text
    for bad in ("n[1", "n[3-1]", "n[a]", "n[1-99999999999]", "a[1-9999]b[1-9999]"):
        with pytest.raises(QyardError):
            hostlist.expand(bad)
