"""Several users."""

from sites import ALICE, BOB, SERVICE


def user(shared, name):
    shell = shared.user(name)
    shell.environment["PATH"] = shared.dialect("pbs").environment["PATH"]
    return shell


def test_users_see_all_jobs_and_control_their_own(shared):
    root, alice, bob = shared.dialect("pbs"), user(shared, ALICE), user(shared, BOB)
    last = alice.ok("qsub", "-v", "SECRET=hidden", "-W", "depend=on:1", input="id -un").strip()
    own = bob.ok("qsub", "-h", input="true").strip()
    assert bob.ok("qselect").split() == [last, own]
    assert bob.ok("qselect", "-u", ALICE).split() == [last]
    assert "hidden" in alice.ok("qstat", "-fw") and "hidden" not in bob.ok("qstat", "-fw")
    for argv in (["qdel", last], ["qrun", own], ["qstop", "batch"], ["qmgr", "-c", "c q new"]):
        done = bob.run(*argv)
        assert done.returncode == 159 and "Unauthorized Request" in done.stderr, argv
    bob.ok("qalter", "-h", "u", "-l", "ncpus=2", own)
    bob.ok("qdel", "all")
    assert bob.ok("qselect").split() == [last]

    root.ok("qmgr", "-c", f"set queue batch acl_user_enable=true, acl_users += {ALICE}@*")
    assert f"set queue batch acl_users = {ALICE}\n" in bob.ok("qmgr", "-c", "print server")
    assert "Unauthorized Request" in bob.fails("qsub", input="true")
    assert "unset acl_users" in root.fails("qmgr", "-c", "set queue batch acl_user_enable=false")
    alice.ok("qsub", "-W", f"depend=beforeok:{last}", input="true")
    shared.ended("1")
    assert alice.read("STDIN.o1") == f"{ALICE}\n"
    root.ok("qmgr", "-c", "unset queue batch acl_users")
    bob.ok("qsub", "-h", input="true")
    shared.ok("qyard", "down")
    log = "".join(day.read_text() for day in (shared.home / "accounting").iterdir())
    assert f";E;{last};user={ALICE} " in log and f";Q;4.qyard;user={BOB} " in log


def test_pbs_probe_reports_and_repairs_permissions(shared):
    root, directory = shared.dialect("pbs"), shared.home / "sched_priv"
    assert root.ok("pbs_probe").endswith("No problems were found.\n")
    assert f"{directory} is in order" in root.ok("pbs_probe", "-v")
    directory.chmod(0o777)
    complaint = f"{directory} has incorrect permissions, make sure it is owned by {SERVICE}"
    assert complaint in root.ok("pbs_probe")
    assert "only root" in user(shared, ALICE).fails("pbs_probe", "-f")
    assert root.ok("pbs_probe", "-f").endswith(
        f"{directory} was repaired\nNo problems were found.\n"
    )
    assert directory.stat().st_mode & 0o777 == 0o700


def test_pbs_probe_has_nothing_to_check_on_a_personal_cluster(unstarted):
    assert "personal cluster" in unstarted.dialect("pbs").ok("pbs_probe")


def test_pbs_probe_says_that_a_later_edit_of_pbs_conf_has_no_effect(shared):
    def report(name):
        conf = shared.write("pbs.conf", f"PBS_DAEMON_SERVICE_USER={name}\n")
        return shared.dialect("pbs").ok("pbs_probe", env={"PBS_CONF_FILE": str(conf)})

    assert "PBS_DAEMON_SERVICE_USER" not in report(SERVICE)
    assert f"is '{BOB}', but the service user is {SERVICE}" in report(BOB)
