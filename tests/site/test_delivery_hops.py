"""Files come back over two hops, between clusters of which neither can dial the other."""

import json

import pytest

from harness import eventually, require_root
from sites import ALICE, Site


@pytest.fixture
def first(scratch):
    """A user of `a`. `b` passes jobs on to `c`, and dials both; `c` speaks no TLS by itself."""
    require_root()
    sites = {}
    try:
        for name, security in (("a", "tls"), ("b", "tls"), ("c", "plain")):
            (scratch / name).mkdir()
            sites[name] = Site(scratch / name)
            sites[name].create("--name", name, "--security", security)
        a, b, c = (site.head for site in sites.values())
        sites["c"].join("node")
        b.ok(
            "qyard",
            "peer",
            "accept",
            a.ok("qyard", "peer", "invite", "b").strip(),
            "--allow",
            "submit",
        )
        b.ok("qyard", "peer", "accept", c.ok("qyard", "peer", "invite", "b").strip())
        for head, sender in ((b, "a"), (c, "b")):
            head.ok("qyard", "peer", "map", sender, f"{ALICE}={ALICE}")
        a.ok("qyard", "queue", "create", "out", "--pipe", "on@b")
        b.ok("qyard", "queue", "create", "on", "--pipe", "batch@c")
        yield a.user(ALICE)
    finally:
        for site in sites.values():
            site.tear_down()


def test_staging_reading_keeping_and_delivering_all_pass_the_cluster_in_between(first):
    first.write("input", "staged\n")
    script = "cat $TMPDIR/in; until [ -e gate ]; do sleep 0.1; done; echo late >&2"
    first.ok("mkdir", "-m", "500", "closed")
    files = "--stage-in", "input={tmpdir}/in", "-o", "out", "-e", "closed/err", "--report", "jor"
    job = first.submit("-q", "out", *files, "--", "sh", "-c", script)
    eventually(lambda: first.ok("qyard", "logs", job) == "staged\n", "the spooled output")
    assert first.read("out") == ""
    first.write("gate", "")
    first.ok("qyard", "wait", job)

    assert first.read("out") == "staged\n"
    assert "out@a, on@b" in first.read("jor")
    assert "Permission denied; it is kept in node:" in first.ok("qyard", "history", job)
    first.ok("chmod", "700", "closed")
    first.ok("qyard", "deliver", job)
    assert first.read("closed/err") == "late\n"

    def errands():
        return json.loads(first.ok("qyard", "jobs", "--queue", "network", "--json"))

    eventually(lambda: not errands(), "the errands to end")
