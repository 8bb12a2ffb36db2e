from harness import require_program
from qyard.admin import setup, units
from qyard.client.daemons import daemons_of
from sites import ALICE


def test_creating_a_site_prints_the_one_line_that_joins_a_node(site):
    with_port = site.create().head.ok("qyard", "site", "token")
    worker = site.host("worker")

    worker.ok(*with_port.split()[1:], "--name", "worker", "--memory", "1G")

    assert with_port.startswith("sudo qyard site join qy1-") and with_port.count("\n") == 1
    assert site.node("worker").memory == 1 << 30
    assert "already belongs to a site" in worker.fails(*with_port.split()[1:])
    assert [host["name"] for host in site.head.json("site", "hosts")][1:] == ["worker"]


def test_set_up_names_what_it_lacks_and_leaves_no_half_made_site(site):
    head = site.head

    assert "needs root" in head.user(ALICE).fails("qyard", "site", "create", "--single")
    assert "no account" in head.fails("qyard", "site", "create", "--service-user", "no-such-user")
    assert "takes no such option" in head.fails(
        "qyard", "site", "create", "--single", "--port", "1"
    )
    assert "not the name or address of a host" in head.fails(
        "qyard", "site", "create", "--address", "https://head/"
    )
    assert not (head.home / "qyard.toml").exists()


def test_a_state_directory_on_nfs_is_refused_with_the_reason(site):
    (site.base / "mounts").write_text(
        f"/dev/vda / ext4 rw 0 0\nfiler:/x {site.head.base} nfs4 rw 0 0\n"
    )
    pretend = f"mount --bind {site.base}/mounts /proc/$$/mounts && exec qyard site create --single"

    assert "is on nfs4" in site.head.fails("unshare", "--mount", "sh", "-c", pretend)
    assert setup.file_system_of("/proc/self") == "proc"


def test_systemd_accepts_the_units(shared):
    require_program("systemd-analyze")
    home = shared.client.home
    texts = {name: units.unit_text(home, name, module) for name, module in daemons_of(home).items()}

    for name, text in (texts | {"web": units.web_unit_text(home)}).items():
        unit = shared.write(f"qyard-{name}.service", text)
        done = shared.run("systemd-analyze", "verify", unit)
        assert (done.returncode, done.stderr) == (0, "")
