"""The native commands read every dialect's directives, and all dialects see the same jobs."""

import os

import pytest

SCRIPTS = {
    "slurm": ("#SBATCH -J sim -c 2 --mem=1G -t 90 -o out", "$SLURM_CPUS_PER_TASK", "squeue"),
    "pbs": ("#PBS -N sim -l select=1:ncpus=2:mem=1gb,walltime=5400 -o out", "$NCPUS", "qstat"),
    "sge": ("#$ -N sim -pe smp 2 -l h_vmem=512M,h_rt=1:30:0 -cwd -o out", "$NSLOTS", "qhost"),
}


def write_script(cluster, dialect):
    header, cpus, command = SCRIPTS[dialect]
    cluster.write("job.sh", f"#!/bin/sh\r\n{header}\r\necho {cpus} $(command -v {command})\r\n")
    return f"2 {cluster.home}/bin/{dialect}/{command}\n"


@pytest.mark.parametrize("dialect", SCRIPTS)
def test_submit_and_run_recognise_directives_and_options_override_them(cluster, dialect):
    expected = write_script(cluster, dialect)

    done = cluster.run("qyard", "submit", "--time", "5m", "job.sh")

    spec = cluster.ended(done.stdout.strip()).spec
    assert done.stderr == ""
    assert (spec.name, spec.cpus, spec.memory, spec.time_limit) == (b"sim", 2, 1 << 30, 300)
    assert cluster.read("out") == expected
    assert "line ends" in cluster.ok("qyard", "show", done.stdout.strip())
    assert cluster.ok("qyard", "run", "job.sh") == expected


@pytest.mark.parametrize("dialect", SCRIPTS)
def test_check_explains_a_script_without_a_cluster_and_makes_none(unstarted, dialect):
    write_script(unstarted, dialect)

    understood = unstarted.json("check", "job.sh")

    assert understood["dialect"] == dialect
    shown = understood["shown"]
    assert (shown["CPUs"], shown["memory"], shown["time limit"]) == ("2", "1G", "1h30m")
    assert "line ends" in understood["warnings"][0] and "not checked" in understood["notes"][0]
    assert "no cluster" in unstarted.fails("qyard", "jobs")


def test_check_names_the_line_or_the_limit_and_submits_nothing(cluster):
    cluster.write("typo.sh", "#!/bin/sh\n\n#SBATCH --tiem=5\ntrue\n")
    cluster.write("wide.sh", "#!/bin/sh\n#SBATCH -c 64\n#PBS -N other\ntrue\n")

    assert "line 3" in (typo := cluster.fails("qyard", "check", "typo.sh")) and "--time" in typo
    wide = cluster.run("qyard", "check", "wide.sh")
    assert wide.returncode == 1 and "largest node has 2" in wide.stderr
    assert "#PBS lines were not read" in wide.stdout
    assert cluster.json("jobs", "--all") == []


def test_a_job_of_one_dialect_shows_in_all(cluster):
    job = cluster.dialect("slurm").ok(
        "sbatch", "--parsable", "-H", "-J", "shared", "--wrap", "true"
    )

    for dialect, command in (
        ("slurm", "squeue"),
        ("pbs", "qstat"),
        ("torque", "qstat"),
        ("sge", "qstat"),
    ):
        row = cluster.dialect(dialect).ok(command).splitlines()[-1].split()
        assert row[0].partition(".")[0] == job.strip() and "shared" in row


def test_installed_commands_stay_bound_in_an_empty_environment_and_replace_no_others(cluster):
    job = cluster.submit("--hold", "--", "true")
    directory = cluster.base / "bin of mine"

    for _ in range(2):
        cluster.ok("qyard", "env", "slurm", "--install", directory)
    assert cluster.ok("env", "-i", directory / "squeue", "-ho", "%i") == f"{job}\n"

    (directory / "qsub").write_text("a real one")
    assert "not qyard's" in cluster.fails("qyard", "env", "pbs", "--install", directory)
    assert (directory / "qsub").read_text() == "a real one" and "qstat" not in os.listdir(directory)


def test_another_sites_queue_is_refused_with_the_setting_that_maps_it(cluster):
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH -p haswell\ntrue\n")
    assert "queue_alias" in cluster.fails("qyard", "submit", "job.sh")

    cluster.ok("qyard", "config", "set", "queue_alias.*", "batch")

    assert cluster.task(cluster.submit("job.sh")).spec.queue == "batch"


@pytest.mark.parametrize("dialect", SCRIPTS)
def test_a_login_shell_finds_the_commands_after_a_profile_has_set_the_path(cluster, dialect):
    header, _, command = SCRIPTS[dialect]
    (cluster.user_home / ".profile").write_text("PATH=/bin\n")
    cluster.write("job.sh", f"#!/bin/bash -l\n{header}\ncommand -v {command}; echo $BASH_ENV\n")

    assert cluster.ok("qyard", "run", "job.sh") == f"{cluster.home}/bin/{dialect}/{command}\n\n"


@pytest.mark.parametrize(
    ("start", "warned"),
    [
        ("#!/bin/bash\n#PBS -N a", True),
        ("#!/bin/bash -l\n#PBS -N a", False),
        ("#!/bin/bash\n#PBS -V", False),
        ("#!/bin/bash\n#PBS -N a\n. /etc/profile.d/modules.sh", False),
    ],
)
def test_a_pbs_script_is_warned_if_it_cannot_know_module(unstarted, start, warned):
    unstarted.write("job.sh", f"{start}\nmodule load gcc\n")

    assert ("'module' is unknown" in unstarted.ok("qyard", "check", "job.sh")) == warned


def test_exported_shell_functions_reach_the_job(cluster):
    script = "greet() { echo hello; }; export -f greet; srun bash -c greet"

    assert cluster.dialect("slurm").ok("bash", "-c", script) == "hello\n"
