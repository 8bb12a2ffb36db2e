import os
import pwd
import re
import signal
from pathlib import Path

import pytest

from harness import eventually, require_program, require_root
from sites import ALICE, BOB, free_ports
from terminals import Terminal


def test_qrsh_quotes_like_the_original_and_passes_streams_and_status(sge, cluster):
    assert sge.ok("qrsh", "echo $JOB_ID $JOB_NAME; pwd") == f"1 echo\n{cluster.user_home}\n"
    words = ["a b", "$HOME", "it's", "", "*;{job}"]
    for how in ([], ["-noshell"], ["-b", "y"]):
        assert sge.ok("qrsh", *how, "printf", "%s\\n", *words).splitlines() == words
    done = sge.run("qrsh", "cat; echo oops >&2; exit 99", input="in\udcff\0\r\n")
    assert (done.returncode, done.stdout, done.stderr) == (99, "in\udcff\0\r\n", "oops\n")
    assert sge.run("qrsh", "kill -TERM $$").returncode == 143
    assert sge.run("qrsh", "-noshell", "echo a").returncode == 127
    assert sge.ok("qrsh", "-nostdin", "wc -c", input="unread") == "0\n"
    assert sge.ok("qrsh", "-pty", "y", "tty").startswith("/dev/pts/")
    assert list(cluster.user_home.glob("*.[oe][0-9]*")) == []


def test_qrsh_takes_scripts_wrappers_and_defaults(sge):
    sge.write(".sge_request", "-cwd -j y -o log -b n -v A=1\n")
    sge.write("job.sh", "#!/bin/sh\n#$ -N named -pe smp 2\necho $JOB_NAME $NSLOTS $A $1 $PWD\n")
    assert sge.ok("qrsh", "-b", "n", "job.sh", "x") == f"named 2 1 x {sge.directory}\n"
    assert sge.ok("qrsh", "a", "b c", env={"QRSH_WRAPPER": "/bin/echo"}) == "a b c\n"
    shell = pwd.getpwuid(os.getuid()).pw_shell
    assert sge.ok("qrsh", "echo $0") == f"{shell}\n"
    assert sge.ok("qrsh", "-pty", "n", input="echo $JOB_NAME\n").endswith("QRLOGIN\n")
    assert not sge.read("log")


def test_an_interactive_job_starts_at_once_or_fails(sge, cluster, qsub):
    assert sge.run("qrsh", "-verbose", "true").stderr.splitlines()[:3] == [
        'Your job 1 ("true") has been submitted',
        "waiting for interactive job to be scheduled ...",
        "Your interactive job 1 has been successfully scheduled.",
    ]
    wide = qsub("-pe", "smp", 2, "-b", "y", "sleep", 600)
    done = sge.run("qrsh", "true")
    later = 'Your "qrsh" request could not be scheduled, try again later.\n'
    assert (done.returncode, done.stderr) == (1, later)
    assert cluster.ended(wide + 1).state == "cancelled"
    assert sge.fails("qrsh", "-pe", "smp", 99, "true").startswith(later)
    with sge.popen("qrsh", "-now", "n", "-N", "patient", "echo", "ran") as waiting:
        eventually(lambda: "patient" in sge.ok("qstat"))
        sge.ok("qdel", wide)
        assert waiting.communicate() == (b"ran\n", b"")


def test_what_is_wrong_is_refused_by_name(sge):
    for argv, words in (
        ("qrsh -inherit host true", '"JOB_ID" not set'),
        ("qrsh -t 1-2 true", "not an array"),
        ("qrsh -pty maybe true", 'qrsh: invalid option argument "-pty maybe"'),
        ("qrsh -suspend_remote maybe true", "-suspend_remote maybe"),
        ("qrsh -reconnect 1 -N x", "cannot be combined"),
        ("qrsh -reconnect 77", "77"),
        ("qlogin true", "invalid option argument"),
        ("qsh", "no display"),
        ("qrsh_starter", "a part of qrsh"),
    ):
        done = sge.run(*argv.split())
        assert (done.returncode, words in done.stderr) == (1, True), done
    assert "qrsh -X" in sge.fails("qsub", "-X", "-b", "y", "true")
    assert "X11 is not forwarded" in sge.run("qrsh", "-X", "true").stderr
    assert sge.ok("qstat") == ""


def test_a_node_that_has_no_terminal_left_says_so(unstarted):
    require_root()
    require_program("unshare", "mount")
    only_one = "mount -t devpts -o max=1,ptmxmode=666 none /dev/pts && qyard up --cpus 2"
    unstarted.ok("unshare", "--mount", "sh", "-c", only_one)
    sge = unstarted.dialect("sge")
    with sge.popen("qrsh", "-pty", "y", "tty; read line", stdin=-1) as holder:
        assert holder.stdout.readline().strip() == b"/dev/pts/0"
        said = sge.fails("qrsh", "-pty", "y", "true")
        assert "could not allocate PTY: the node has none left; see kernel.pty.max" in said
        holder.communicate(b"\n")


def test_qlogin_is_left_and_reconnected_to(sge, cluster):
    with Terminal(sge) as first, Terminal(sge) as second:
        first.enter_session("qlogin; echo left=$?")
        first.see("Your interactive job 1 has been successfully scheduled.")
        first.type("kept=6; echo $JOB_NAME$((kept+1))\r")
        first.see("QLOGIN7")
        assert "job not in reconnect-wait state" in sge.fails("qrsh", "-reconnect", 1)
        first.type("~.")
        first.see("qlogin -reconnect 1")
        first.see("left=0")
        eventually(lambda: cluster.task(1).detached)
        second.enter_session("qlogin -reconnect 1; echo status=$?")
        second.type("exit $kept\r")
        second.see("status=6")
        assert second.is_restored
    asked, granted = ((cluster.home / f"{name}.log").read_text() for name in ("server", "agent"))
    assert asked.count("asks for its session (attach)") == 2
    assert f"job 1: {cluster.task(1).owner.name} on " in asked
    assert granted.count("job 1 waits 86400 s for a command") == 1
    assert granted.count("job 1 was reconnected to") == 1
    assert "job not in reconnect-wait state" in sge.fails("qrsh", "-reconnect", 1)


def test_ctrl_z_stops_the_client_and_fg_resumes_both(sge):
    with Terminal(sge) as terminal:
        terminal.enter_session(
            "qrsh -pty y -suspend_remote yes 'echo up$((1+1)); read a; echo =$a='"
        )
        terminal.see("up2")
        terminal.type("\x1a")
        terminal.see("Stopped")
        terminal.enter_session("fg")
        terminal.type("back\r")
        terminal.see("=back=")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_without_a_terminal_an_interrupt_ends_the_job_and_term_leaves_it(sge, cluster, number):
    with sge.popen("qrsh", "echo up; exec sleep 600") as client:
        assert client.stdout.readline() == b"up\n"
        client.send_signal(number)
        assert client.wait() == 128 + number
    if number == signal.SIGINT:
        assert cluster.ended(1).state == "cancelled"
    else:
        eventually(lambda: cluster.task(1).detached)


def test_qsh_and_qrsh_x_reach_a_real_display(sge, cluster):
    require_program("Xvfb", "xterm", "xauth")
    authority = sge.directory / "authority"
    cookie = "MIT-MAGIC-COOKIE-1", os.urandom(16).hex()
    sge.ok("xauth", "-f", authority, "add", ":0", *cookie)
    with sge.popen("Xvfb", "-displayfd", 1, "-noreset", "-auth", authority) as server:
        try:
            display = f":{int(server.stdout.readline())}"
            sge.ok("xauth", "-f", authority, "add", display, *cookie)
            env = {"XAUTHORITY": str(authority)}
            report = "-e", "sh", "-c", 'echo $JOB_NAME $DISPLAY >"$JOB_ID"'
            sge.ok("qsh", "-X", "-cwd", "-display", display, "--", *report, env=env)
            assert cluster.ended(1).state == "completed"
            assert sge.read("1") == f"INTERACTIVE {display}\n"
            sge.ok("qrsh", "-cwd", "-X", "xterm", *report, env=env | {"DISPLAY": display})
            assert sge.read("2").split()[1] != display
            for profile, warnings in ("", 0), ("unset DISPLAY", 1), ("set -u; DISPLAY=desk:0", 1):
                (cluster.user_home / ".bash_profile").write_text(profile)
                login = "qrsh", "-X", "-S", "/bin/bash"
                typed = "true\necho =$QYARD_DISPLAY=\nexit\n"
                shown = sge.ok(*login, input=typed, env=env | {"DISPLAY": display})
                own = re.search("=(:[0-9.]+)=", shown)[1]
                assert shown.count(f"to forward X11: export DISPLAY={own}") == warnings, shown
            env = {"XAUTHORITY": f"{authority}.stale", "DISPLAY": display}
            sge.ok("xauth", "add", display, cookie[0], "00" * 16, env=env)
            stale = sge.run("qrsh", "-X", "echo ${DISPLAY-none}", env=env)
            assert stale.stdout == "none\n" and "refuses the cookie" in stale.stderr
        finally:
            server.terminate()


def test_qconf_reads_and_writes_the_settings_of_sessions(sge, cluster):
    def shown(key, host="global"):
        lines = sge.ok("qconf", "-sconf", host).splitlines()
        return next(line.split()[1] for line in lines if line.startswith(key))

    given = "ijs_keepalive_interval=5,port_range=50100-50200:2,51000,ijs_escape_char=^"
    sge.ok("qconf", "-mattr", "conf", "qmaster_params", given, "global")
    sge.ok("qconf", "-mattr", "conf", "qmaster_params", "ijs_keepalive_count=7", "global")
    done = sge.run("qconf", "-mattr", "conf", "execd_params", "KEEP_ACTIVE=true", "global")
    assert (done.returncode, done.stderr) == (0, "")
    settings = cluster.client.status().settings
    assert (settings.ijs_keepalive_interval, settings.ijs_keepalive_count) == (5, 7)
    assert (settings.ijs_escape_char, settings.keep_active) == ("^", "true")
    assert [ports.last for ports in settings.port_range] == [50200, 51000]
    assert shown("port_range") == "50100-50200:2,51000"
    assert "KEEP_ACTIVE=true" in shown("execd_params").split(",")

    cluster.client.configure("ijs_escape_char", ",")
    sge.ok("qconf", "-mconf", env={"EDITOR": "sed -i 's/^port_range.*/port_range 40000/'"})
    sge.ok("qconf", "-dattr", "conf", "execd_params", "keep_active", "global")
    settings = cluster.client.status().settings
    assert (settings.port_range[0].first, settings.ijs_escape_char) == (40000, ",")
    assert settings.keep_active == "false"

    host = cluster.client.status().host
    for key, value, where, words in (
        ("qmaster_params", "ijs_keepalive_count=2,port_range=99999", "global", "list of ports"),
        ("qmaster_params", "ijs_keepalive_count=2", host, "whole cluster"),
        ("rsh_daemon", "sshd -i", "global", "absolute path"),
    ):
        assert words in sge.fails("qconf", "-mattr", "conf", key, value, where)
    assert cluster.client.status().settings == settings


def test_a_queue_s_user_lists_are_its_users_and_groups(sge, cluster):
    sge.ok("qconf", "-mattr", "queue", "user_lists", "root @root", "batch")
    (queue,) = cluster.client.status().queues
    assert (queue.users, queue.groups) == (("root",), ("root",))
    assert "user_lists            root @root\n" in sge.ok("qconf", "-sq", "batch")
    added = sge.run("qconf", "-aattr", "queue", "user_lists", "elsewhere", "batch")
    assert "elsewhere is no user set, so it is taken as a user" in added.stderr
    assert cluster.client.status().queues[0].users == ("root", "elsewhere")
    sge.ok("qconf", "-rattr", "queue", "user_lists", "NONE", "batch")
    assert cluster.client.status().queues[0].users == ()


def configure(sge, key, value, host="global"):
    assert sge.run("qconf", "-mattr", "conf", key, value, host).stderr == ""


def test_transports_that_differ_fail_at_once(sge, cluster):
    host = cluster.client.status().host
    configure(sge, "rsh_daemon", "/bin/cat", host)
    assert "rsh_command is builtin on this host" in sge.fails("qrsh", "true")
    assert cluster.client.status().next_job == 1
    sge.ok("qrsh", "-pty", "n")
    configure(sge, "rsh_command", "/bin/false")
    assert "rsh_command did not connect" in sge.fails("qrsh", "true")
    configure(sge, "rsh_command", sge.directory / "missing")
    assert "cannot run" in sge.fails("qrsh", "true")
    sge.ok("qconf", "-dconf", host)
    assert "rsh_command is an external program" in sge.fails("qrsh", "true")
    assert sge.ok("qstat") == ""


def test_ssh_and_sshd_carry_a_session(sge, cluster):
    require_program("ssh", "ssh-keygen", "sshd", "unshare")
    here = sge.directory
    for key in ("host", "user"):
        sge.ok("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    sge.write("known", f"node {sge.read('host.pub')}")
    sge.write(
        "sshd_config",
        f"HostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\nStrictModes no\nUsePAM no\n"
        f"PermitUserRC no\nSetEnv HOME={cluster.user_home}\n",
    )
    sshd = f"/usr/sbin/sshd -i -f {here}/sshd_config"
    if os.geteuid() == 0:  # It then insists on /run/sshd.
        private = f"mount -t tmpfs -o mode=755 none /run && mkdir /run/sshd && exec {sshd}"
        sshd = f"/usr/bin/unshare -m sh -c '{private}'"
    ssh = (
        f"/usr/bin/ssh -F none -i {here}/user -o IdentitiesOnly=yes -o BatchMode=yes "
        f"-o HostKeyAlias=node -o UserKnownHostsFile={here}/known -o LogLevel=error"
    )
    wrapper = sge.write("wrapper", f'#!/bin/sh\nexec {ssh} -p "$2" "$1"\n')
    Path(wrapper).chmod(0o755)
    for service, command in (("rsh", ssh), ("rlogin", ssh), ("qlogin", wrapper)):
        configure(sge, f"{service}_command", command)
        configure(sge, f"{service}_daemon", sshd)

    done = sge.run("qrsh", "-cwd", "cat; echo $JOB_ID $PWD; echo oops >&2; exit 3", input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, f"in\n1 {here}\n", "oops\n")
    assert cluster.ended(1).outcome.exit_code == 3
    assert sge.ok("qrsh", "-nostdin", "sh", "-c", "wc -c", input="unread") == "0\n"
    for command in ("qrsh", "qlogin"):
        done = sge.run(command, input="echo over $SSH_CONNECTION; exit 4\n")
        assert (done.returncode, "over 127.0.0.1" in done.stdout) == (4, True), done
    assert "builtin transport" in sge.fails("qrsh", "-pty", "y", "true")

    with sge.popen("qrsh", "echo $JOB_ID; exec sleep 600") as client:
        sge.ok("qdel", int(client.stdout.readline()))
        assert client.wait() != 0


def test_on_a_site_each_submit_host_keeps_to_the_nodes_of_its_transport(site):
    head = site.create().head
    hosts = {name: site.join(name) for name in ("plain", "wrapped")}
    hosts["desk"] = site.join("desk", "--login")
    for name in ("plain", "wrapped"):
        site.await_node(name, "up")

    def user(name, host):
        shell = hosts[host].user(name)
        shell.environment["PATH"] = f"{hosts[host].home}/bin/sge:/usr/bin:/bin"
        return shell

    port = free_ports(1)
    reader = head.write("reader", '#!/bin/bash\necho "$1 $2"; exec cat <"/dev/tcp/$1/$2"\n')
    reader.chmod(0o755)
    admin = head.dialect("sge")
    configure(admin, "qlogin_command", reader, "desk")
    configure(admin, "qlogin_daemon", "/bin/sh -c 'echo $HOSTNAME; id -un'", "wrapped")
    configure(admin, "port_range", port, "wrapped")
    configure(admin, "rsh_daemon", "none", "plain")
    configure(admin, "qmaster_params", "ijs_reconnect_timeout=600")
    head.client.configure("stream_address", "127.0.0.1")
    assert admin.ok("qconf", "-sconfl").split() == ["desk", "plain", "wrapped"]

    alice = user(ALICE, "desk")
    assert alice.ok("qlogin").split() == ["127.0.0.1", str(port), "wrapped", ALICE]
    assert "(plain)" in alice.fails("qlogin", "-l", "hostname=plain")
    assert "local to this host" in alice.fails("qsh", "-display", ":0")

    with alice.popen("qrsh", "-S", "/bin/sh", "echo $HOSTNAME; head -n 1", stdin=-1) as client:
        assert client.stdout.readline() == b"wrapped\n"
        client.terminate()
        client.wait()
    eventually(lambda: head.task(2).detached)
    assert user(BOB, "plain").fails("qrsh", "-reconnect", 2)
    assert user(ALICE, "plain").ok("qrsh", "-reconnect", 2, input="back\n").endswith("back\n")
