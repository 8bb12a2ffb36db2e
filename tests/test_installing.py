"""qyard as users get it: from a wheel or a git URL, in a fresh environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, eventually, require_program
from webs import serving

pytestmark = pytest.mark.sqlite_only  # It installs no driver for PostgreSQL.

STATIC = ROOT / "src/qyard/web/static"
SUBMITS = {"slurm": "sbatch", "pbs": "qsub", "sge": "qsub", "nqs": "qsub", "nqsv": "qsub"}


def call(*argv, cwd=None):
    """With this user's own settings for pip."""
    environment = os.environ | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(scratch):
    """The working tree, as a repository of its own."""
    require_program("git")
    source = scratch / "source"
    for name in call("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file() and not name.startswith("tests/"):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    who = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no")
    for words in (["init"], ["add", "."], [*who, "commit", "-m", "All"]):
        call("git", *words, cwd=source)
    return source


@pytest.fixture
def venv(unstarted):
    """Its commands are the only qyard on the cluster's PATH."""
    venv = unstarted.base / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    unstarted.environment["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    return venv


def install(venv, what):
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    call(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", what)


def check(cluster, venv):
    package = Path(cluster.ok("python", "-c", "import qyard; print(qyard.__path__[0], end='')"))
    assert package.is_relative_to(venv) and (package / "py.typed").exists()
    assert cluster.ok("qyard", "run", "--", "echo", "native") == "native\n"

    for dialect, command in SUBMITS.items():
        cluster.write("job.sh", f"#!/bin/sh\necho $QYARD_HOME >{cluster.directory}/{dialect}\n")
        cluster.dialect(dialect).ok(command, "job.sh")
    eventually(lambda: all(cluster.read(each) == f"{cluster.home}\n" for each in SUBMITS))

    with serving(cluster) as web:
        browser = web.client()
        assert browser.get("/").content == (STATIC / "index.html").read_bytes()
        for path in filter(Path.is_file, STATIC.rglob("*")):
            served = browser.get(f"/static/{path.relative_to(STATIC)}")
            assert served.content == path.read_bytes(), path

    assert (venv / "share/man/man1/qyard.1").read_text() == cluster.ok("qyard", "man")
    for shell, path in (("bash", "bash-completion/completions/"), ("zsh", "zsh/site-functions/_")):
        assert (venv / f"share/{path}qyard").read_text() == cluster.ok("qyard", "completion", shell)


def test_from_a_wheel(source, venv, unstarted):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", unstarted.base, source)
    shutil.rmtree(source)
    (wheel,) = unstarted.base.glob("qyard-*.whl")
    install(venv, wheel)
    assert "pip install '.[web]'" in unstarted.fails("qyard", "web")

    install(venv, f"{wheel}[web]")
    check(unstarted, venv)


def test_from_a_git_url(source, venv, unstarted):
    install(venv, f"qyard[web] @ git+file://localhost{source}")  # Older pips want a host.
    shutil.rmtree(source)

    check(unstarted, venv)
