"""Scripts as people write them."""

import sys

MB, GB = 2**20, 2**30

PLAIN = {
    "#!/bin/sh\n\n# a comment\n#PBS -N a\n#PBS \n#PBS\n\n#PBS -p 3": {"name": b"a", "priority": 3},
    "##PBS -N a\n# #PBS -N b\n# PBS -N c": {"name": b"STDIN"},
    "  #PBS -N indented": {"name": b"indented"},
    "#PBS -N a  # note": {"name": b"a"},
    '#PBS -N "a b"': {"name": b"a b"},
    '#PBS -N="x"': {"name": b"x"},
    "#PBS -l qos=normal": {"qos": "normal"},
    "#PBS -P lab": {"account": "lab"},
    "#PBS -A physics -P lab": {"account": "physics"},
    "#PBS -N a -p 2 -r n": {"name": b"a", "priority": 2, "rerunnable": False},
    "#PBS -N a\n#PBS -N b": {"name": b"b"},
    "#PBS -l walltime=5\n#PBS -l mem=1gb,walltime=6": {"time_limit": 6, "memory": GB},
    "#PBS -l walltime=5,\\\nmem=1gb \\\n#PBS -N c": {"time_limit": 5, "memory": GB, "name": b"c"},
    "#PBS -l select=1:ncpus=2:mem=3Gb": {"cpus": 2, "memory": 3 * GB},
    "#PBS -l select=2:ncpus=1:mem=100MB": {"cpus": 2, "total_memory": 200 * MB},
    "#PBS -l select=ncpus=1:mem=102400kB+1:mem=1048576B": {"cpus": 2, "total_memory": 101 * MB},
    "#PBS -l select=1:ncpus=1:ngpus=0:mem=204800K -l place=scatter:shared": {"memory": 200 * MB},
    "#PBS -l nodes=1:ppn=2,mem=2gb,walltime=600": {"cpus": 2, "memory": 2 * GB, "time_limit": 600},
    "#PBS -l nodes=1:ppn=2,pmem=1gb": {"cpus": 2, "memory": 2 * GB},
    "#PBS -l ncpus=2,vmem=8mw,cput=1:00": {"cpus": 2, "memory": 64 * MB, "cpu_time_limit": 60},
    "#PBS -l pvmem=1gb,file=1mb": {"process_limits": {"as": GB, "fsize": MB}},
    "#PBS -l place=pack:exclhost": {"exclusive": True},
    "#PBS -l select=2:mem=1gb,place=pack": {"cpus": 2, "memory": 2 * GB, "layout": None},
    "#PBS -l nodes=1:ppn=2#excl": {"exclusive": True},
    "#PBS -n": {"exclusive": True},
    "#PBS -l walltime=90": {"time_limit": 90},
    "#PBS -l walltime=1:30": {"time_limit": 90},
    "#PBS -l walltime=0:90": {"time_limit": 90},
    "#PBS -l walltime=36:0:0": {"time_limit": 36 * 3600},
    "#PBS -l walltime=2:00:00:00": {"time_limit": 2 * 86400},
    "#PBS -m abe -M a@example.org,b": {
        "mail_events": ("fail", "start", "end"),
        "mail_to": ("a@example.org", "b"),
    },
    "#PBS -W umask=027": {"umask": 0o27},
}

WARNED = {
    "#PBS -N a\r\n#PBS -p 1\r": ({"name": b"a", "priority": 1}, "line ends"),
    "\ufeff#PBS -N a": ({"name": b"a"}, "byte order mark"),
    "set -e\n#PBS -N late": ({"name": b"STDIN"}, "line 2: ignored"),
    "#PBS -N $X": ({"name": b"$X"}, "$X is not expanded"),
    "#SBATCH -J other\n#PBS -N a": ({"name": b"a"}, "#SBATCH lines were not read"),
    "#PBS -l walltime=1-00:00:00": ({"time_limit": 86400}, "line 1: -l: walltime"),
    "#PBS -l mem=1.5gb": ({"memory": 3 * GB // 2}, "1.5gb"),
    "#PBS -l mem=500": ({"memory": 500}, "means bytes"),
    "#PBS -l select=1:ncpus=2 -l mem=1gb": ({"cpus": 2, "memory": GB}, "inside select"),
    "#PBS -l mem=1gb,vmem=2gb": ({"memory": GB}, "vmem: ignored"),
    "#PBS -c s": ({}, "not checkpointed"),
    "#PBS -W group_list=x": ({}, "group_list is ignored"),
    "#PBS -v UNSET": ({}, "'UNSET' is not set"),
    "#PBS -q batch@elsewhere": ({"queue": "batch"}, "no server 'elsewhere'"),
}

REFUSED = {
    "-N a (the name)": "put # before a comment",
    "-N two words": "quote a value with spaces",
    '-N "open': "never closed",
    "-N a/b": "write 'a_b'",
    "--hlep": "did you mean --help",
    "-N": "needs a value",
    "\u2013N a": "EN DASH, not a hyphen; write: -N a",
    "-l walltime = 10": "write: #PBS -l walltime=10",
    "-l nodes=1, mem=1gb": "remove the space",
    "-l waltime=1:00:00": "did you mean walltime",
    "-l walltime=00::05": "HH:MM:SS",
    "-l mem=lots": "not a size",
    "-l mem": "has no value",
    "-l nodes=1:ppn=1:walltime=5": "put ',' before it",
    "-l select=1:ncpus=1:walltime=5": "does not belong in a chunk",
    "-l select=1,nodes=1": "one style",
    "-l select=1:mem=1gb,mem=2gb": "another amount",
    "-l nodes=2:ppn=1,ncpus=3": "another amount",
    "-l select=2,place=group=rack": "name the feature",
    "-l select=1:host=a+1:host=b,place=pack": "cannot be packed",
    "-l select=1:nmics=1": "nmics is not supported",
    "-l select=1:ib=false": "without a feature",
    "-l nodes=1::fast": "is not like",
    "-W x=nodeset:ONEOF": "Moab's extensions",
    "-W depend=afterok:": "names no job",
    "-W depend=afterok:$FIRST": "illegally formed job identifier",
    "-I": "must be a terminal",
    "-X": "add -I",
    "-u nobody-here": "runs as the user who submits",
    "-p 1024": "-1,024 to 1,023",
    "-J 9-1": "runs backwards",
    "-j y": "oe, eo and n",
    "-a 2561": "not a date",
}


def test_forms_that_pbs_accepts_keep_their_meaning(pbs):
    for header, expected in PLAIN.items():
        spec = pbs.held(header)
        assert {field: getattr(spec, field) for field in expected} == expected, header
        assert spec.warnings == (), header


def test_slips_are_accepted_with_a_warning_that_stays_off_a_pipe(pbs):
    for header, (expected, warning) in WARNED.items():
        spec = pbs.held(header)
        assert {field: getattr(spec, field) for field in expected} == expected, header
        assert warning in " ".join(spec.warnings), header


def test_refusals_name_the_line_and_the_fix(pbs):
    for directive, fix in REFUSED.items():
        status, message = pbs.failure("qsub", input=f"#!/bin/sh\n#PBS {directive}\ntrue\n")
        assert status == 2 and message.startswith("qsub: line 2: ") and fix in message, message
    assert "is no submit host" in pbs.failure("qsub", "-W", "stagein=a@b:c", input="true\n")[1]
    assert pbs.ok("qstat", "-x") == ""


def test_the_command_line_wins_and_chooses_the_prefix(pbs):
    spec = pbs.held("#PBS -N a -l walltime=5,mem=1gb", "-N", "b", "-l", "walltime=7")
    assert (spec.name, spec.time_limit, spec.memory) == (b"b", 7, GB)
    assert pbs.held("#PBS -N a\n#OWN -N b", "-C", "#OWN").name == b"b"
    assert pbs.held("#PBS -N a", "-C", "").name == b"STDIN"
    job = pbs.qsub("-h", script="#X -N c\ntrue", env={"PBS_DPREFIX": "#X"})
    assert pbs.row(job).spec.name == b"c"


def test_the_interpreter_is_that_of_the_first_line_or_a_shell(pbs):
    scripts = {
        f"#!/usr/bin/env {sys.executable}\n#PBS -S /bin/bash\nprint(6 * 7)": "42\n",
        "#! /bin/bash -e\nfalse\necho not reached": "",
        "echo ${BASH_VERSION:+bash}\r\n": "bash\n",
        "#!/bin/sh\n#PBS -S /bin/bash\necho ${BASH_VERSION:+bash}": "bash\n",
        "#PBS -S /bin/cat\nas it is\n": "#PBS -S /bin/cat\nas it is\n",
    }
    for script, output in scripts.items():
        job = pbs.qsub("-o", "new/directory/out", "-j", "oe", script=script)
        pbs.ended(job)
        assert pbs.read("new/directory/out") == output, script
