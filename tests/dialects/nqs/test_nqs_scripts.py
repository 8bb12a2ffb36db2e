"""Scripts, dates and limits as NQS's users write them. No cluster is needed."""

import io
from datetime import datetime, timedelta, timezone

import pytest

import dialect_pages
from qyard.command.context import Context
from qyard.command.scripts import clean_script
from qyard.dialects import registry
from qyard.dialects.nqs import limits, values
from qyard.model import ceilings
from qyard.model.errors import QyardError

NOW = datetime(2031, 3, 12, 15, 30)  # A Wednesday.


@pytest.fixture
def read(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    streams = (io.TextIOWrapper(io.BytesIO()) for _ in range(3))
    context = Context({"HOME": str(scratch), "QYARD_HOME": f"{scratch}/state"}, *streams, 0o22)

    def spec_of(header):
        script = clean_script(f"{header}\ntrue\n".encode(), "/jobs/run.sh")
        context.dialect = registry.dialect_of(script.text) or "nqs"
        return (
            registry.load(context.dialect, "submission").from_script(script, (), (), context).spec
        )

    return spec_of


@pytest.mark.parametrize(
    ("header", "name", "warning"),
    [
        ("#@$-r a", b"a", None),
        ("#!/bin/sh\n\n# why\n# @$-r a  # note", b"a", None),
        ("#QSUB -r a", b"a", None),
        ("# QSUB -r a", b"a", None),
        ("  #QSUB -r x -r a", b"a", None),
        ("\ufeff#QSUB -r a", b"a", "byte order mark"),
        ("#QSUB -r a\r", b"a", "line ends"),
        ("##QSUB -r a\n# QSUB options follow", b"run.sh", None),
        ("#@$-r a\n#@$\n#@$-r b", b"a", "closed on line 2"),
        ("#QSUB -r a\n#QSUB\n#QSUB -r b", b"a", "closed on line 2"),
        ("#QSUB -r a\nset -e\n#QSUB -r b", b"a", "after the first command"),
        ("#qsub -r a", b"run.sh", "capitals"),
        ("#QSUB -r a\n#PBS -N b", b"a", "#PBS lines were not read"),
        ("#QSUB -r a -lt '21:10, 20:00'", b"a", "second value is ignored"),
        ("#QSUB -r a -ln -5", b"a", "below 0"),
    ],
)
def test_the_forms_of_a_header(read, header, name, warning):
    spec = read(header)

    assert spec.name == name
    assert [warning in each for each in spec.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("#@$-lM lots", "line 1: -lM: 'lots' is not a size"),
        ("#@$-r two words", "quote a value"),
        ("#QSUB \u2013r a", "EN DASH"),
        ("#QSUB -lMM 1", "did you mean -lM"),
        ("#QSUB -p 64", "0 to 63"),
        ("#QSUB -eo -e f", "leave out one"),
        ("#QSUB -lT", "needs a value"),
        ("#PBS -l elapstim_req=60,cpunum_jb=1", "did you mean cpunum_job"),
        (f"#PBS -l cpunum_job=1 -N {'n' * 64}", "63 characters"),
        ("#PBS --venode=2", "no vector engines"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(read, header, words):
    with pytest.raises(QyardError, match=words):
        read(header)


def test_sizes_and_times(read):
    spec = read("#QSUB -lt 300 -lT 0:05:00.5 -lm 4mw -lM 700MB -lf 1.5kb -lc 0 -ld unlimited -lV 9")

    assert (spec.cpu_time_limit, spec.memory, spec.limits) == (301, 700 << 20, {"tmp_space": 9})
    assert spec.process_limits == {"cpu": 300, "as": 32 << 20, "fsize": 1536, "core": 0}
    assert read("#QSUB -lUa 1 -lUb 2").limits == {"tapes": 3}


def test_where_the_files_go(read, scratch):
    spec = read("#QSUB -o far:/data/{out} -e logs/ -j 10:30 -ko -re")

    assert (spec.stdout, spec.output_hosts) == (b"/data/{{}out}", {"stdout": "far"})
    assert spec.stderr == b"%s/logs/{name}.e{job}" % bytes(scratch)
    assert spec.report == b"%s/10:30" % bytes(scratch)
    assert spec.output_modes == {"stdout": "keep", "stderr": "direct"}


def test_every_limit_has_an_option_of_its_own(read):
    for name, ceiling in ceilings.CEILINGS.items():
        spec = read(f"#QSUB {limits.flag(ceiling)} 7")
        assert ceilings.given(spec) == {name: ceiling.unit.show(7)}


def test_nqsv_is_told_from_pbs_by_its_resources(read):
    spec = read(
        "#PBS --cpunum-lhost=2 -b 3 --gpunum-lhost=1 --exclusive\n#PBS -A lab -y R1 -j o\n"
        "#PBS -o %s.log -l elapstim_req=0:2:0,memsz_job=1gb"
    )

    assert (spec.least_nodes, spec.cpus, spec.gpus, spec.memory) == (3, 6, 1, 1 << 30)
    assert (spec.time_limit, spec.account, spec.reservation, spec.exclusive) == (
        120,
        "lab",
        "R1",
        True,
    )
    assert spec.stdout.endswith(b"/{job}.log") and not spec.stderr
    assert registry.dialect_of(b"#PBS -l walltime=60 # not elapstim_req=60") == "pbs"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16:00", datetime(2031, 3, 12, 16)),
        ("2am", datetime(2031, 3, 13, 2)),
        ("11:30 PM", datetime(2031, 3, 12, 23, 30)),
        ("12:30pm tomorrow", datetime(2031, 3, 13, 12, 30)),
        ("tom. 12am", datetime(2031, 3, 13)),
        ("tomorrow 12m", datetime(2031, 3, 13, 12)),
        ("tomorrow 12pm", datetime(2031, 3, 14)),
        ("midnight", datetime(2031, 3, 13)),
        ("today noon", datetime(2031, 3, 12, 12)),
        ("Tuesday, 23:00:05", datetime(2031, 3, 18, 23, 0, 5)),
        ("wed 9am", datetime(2031, 3, 19, 9)),
        ("Jan 31", datetime(2032, 1, 31)),
        ("feb 29 1:05", datetime(2032, 2, 29, 1, 5)),
        ("01-Apr-2031 8am", datetime(2031, 4, 1, 8)),
        ("May 5 5pm", datetime(2031, 5, 5, 17)),
        ("2031-04-01 08:00", datetime(2031, 4, 1, 8)),
        (
            "April 1, 1987 13:01-PDT",
            datetime(1987, 4, 1, 13, 1, tzinfo=timezone(timedelta(hours=-7))),
        ),
    ],
)
def test_dates(text, expected):
    assert values.moment(text, NOW.timestamp()) == expected.timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "5",
        "13pm",
        "3m",
        "25:00",
        "1:60",
        "ma 5",
        "feb 30",
        "4/1/2031",
        "mon apr 1",
        "9am XYZ",
        "9:00+0200",
    ],
)
def test_what_is_no_date_is_refused(text):
    with pytest.raises(QyardError, match="is not a date"):
        values.moment(text, NOW.timestamp())


@pytest.mark.parametrize("dialect", ["nqs", "nqsv"])
def test_the_page_matches_the_tables(dialect):
    assert (dialect_pages.DOCS / f"{dialect}.md").read_text() == dialect_pages.page(dialect)
