"""A real CUPS queue, of a cupsd that the test starts on a socket and directories of its own."""

import subprocess

import pytest

from harness import Shell, eventually, require_program, require_root


@pytest.fixture
def cups(scratch):
    """With one queue, `office`, that keeps its jobs."""
    require_root()
    require_program("cupsd", "lp", "lpadmin")
    top = scratch / "cups"
    shell = Shell(top, {"PATH": "/usr/sbin:/usr/bin", "CUPS_SERVER": str(top / "socket")})
    folders = ("ServerRoot", "RequestRoot", "StateDir", "CacheDir", "TempDir")
    for folder in folders:
        (top / folder).mkdir(parents=True)
    places = (*folders, "AccessLog", "ErrorLog", "PageLog", "Printcap")
    files = shell.write("files.conf", "".join(f"{each} {top / each}\n" for each in places))
    config = shell.write(
        "cupsd.conf",
        f"Listen {top}/socket\nBrowsing No\nWebInterface No\nDirtyCleanInterval 0\n"
        "<Policy default>\n<Limit All>\nOrder deny,allow\n</Limit>\n</Policy>\n",
    )
    with shell.popen("cupsd", "-f", "-c", config, "-s", files, stderr=subprocess.DEVNULL) as daemon:
        try:
            eventually((top / "socket").exists, "cupsd")
            shell.ok("lpadmin", "-p", "office", "-v", "file:///dev/null", "-E")
            shell.ok("cupsdisable", "office")
            yield shell
        finally:
            daemon.terminate()


def test_a_job_reaches_cups_and_a_printer_that_is_out_takes_its_device_with_it(cluster, cups):
    server = f"CUPS_SERVER={cups.environment['CUPS_SERVER']}"
    for name in ("removed", "office"):
        cluster.ok(
            "qyard", "device", "create", name, "--printer", name, "-E", server, "--queue", "p"
        )
    cluster.write("-letter.txt", "Dear reader\n")
    job = cluster.ok("qyard", "device", "send", "-n", "3", "./-letter.txt").strip()

    assert (cluster.ended(job).state, cluster.task(job).device) == ("completed", "office")
    assert cups.ok("lpstat", "-o").startswith("office-1 ")
    assert cups.read("RequestRoot/d00001-001") == "Dear reader\n"
    eventually(lambda: "copies\0\4\0\0\0\3" in cups.read("RequestRoot/c00001"), "its attributes")
    assert "-letter.txt" in cups.read("RequestRoot/c00001")

    cups.ok("cupsreject", "office")
    job = cluster.ok("qyard", "device", "send", input="more").strip()
    eventually(lambda: [each["activity"] for each in cluster.json("device")] == ["failed"] * 2)
    assert "not accepting" in cluster.ok("qyard", "why", job)
