"""The script that Slurm is given: it makes the surroundings of a qyard job, then runs the job."""

import re
from typing import Any

from qyard.model import templates
from qyard.model.overflow import Handover
from qyard.model.spec import Payload, unpack_environment
from qyard.model.text import quoted
from qyard.node.program import command_line
from qyard.node.slurm.options import no_counterpart
from qyard.node.slurm.shell import Shell, join, quote

_SLURMS_OWN = re.compile(
    rb"(SLURMD?|SBATCH|PMIX?|QYARD)_.*|CUDA_VISIBLE_DEVICES|TMPDIR|PWD|OLDPWD|SHLVL|_|HOSTNAME"
    rb"|BASHOPTS|SHELLOPTS"
)
_OF_THIS_HOST = re.compile(
    rb"HOME|USER|LOGNAME|SHELL|MAIL|DISPLAY|XAUTHORITY|KRB5CCNAME|VIRTUAL_ENV|LOADEDMODULES|_LMFILES_"
    rb"|(LD_LIBRARY_|MAN)?PATH|(SSH|XDG|DBUS|WAYLAND|_*CONDA|_*LMOD|BASH_FUNC)_.*|_*(MODULE|Module).*"
)
"""Over ssh, a job has the values of its owner's login there."""
_FOR_OUR_LAUNCHERS = re.compile(rb"(OMPI|PRTE|HYDRA|I_MPI|MPIEXEC)_.*|PROMPT_COMMAND|BASH_ENV")
"""Among the templates. Without them, mpirun finds Slurm by itself."""

_ASSIGNABLE = re.compile(rb"(?!(E?UID|PPID|BASH_VERSINFO)$)[A-Za-z_]\w*")

_AT_RUN_TIME = {
    b"index": b"${SLURM_ARRAY_TASK_ID:-0}",
    b"host": b"$host",
    b"first_host": b"$SLURMD_NODENAME",
    b"nodes": b"$SLURM_JOB_NUM_NODES",
    b"slots": b"$SLURM_NTASKS",
    b"node_slots": b"$slots",
    b"node_cpus": b"$cpus",
    b"tmpdir": b"$TMPDIR",
    b"script": b"$TMPDIR/.script",
}
_REPEATS = {b"{each_node": b"1", b"{each_slot": b"slots", b"{each_cpu": b"cpus"}

_OPENING = b"""#!/bin/bash
TMPDIR=$(mktemp -d) || exit
export TMPDIR QYARD_TMPDIR=$TMPDIR
trap 'PATH=/usr/bin:/bin; rm -rf "$QYARD_TMPDIR"' EXIT
trap : TERM
mkdir "$TMPDIR/.bin" && for name in s{acct,alloc,batch,bcast,cancel,control,info,queue,run,stat}; do
    echo %(commands)s/$name
done | xargs -d '\\n' ln -st "$TMPDIR/.bin"
runs() {
    for run in ${1//,/ }; do
        [[ $run =~ ([0-9]+)(\\(x([0-9]+))? ]]
        for ((n = 0; n < ${BASH_REMATCH[3]:-1}; n++)); do echo "${BASH_REMATCH[1]}"; done
    done
}
nodes() {
    paste <("$TMPDIR/.bin/scontrol" show hostnames) <(runs "$SLURM_TASKS_PER_NODE") \\
        <(runs "$SLURM_JOB_CPUS_PER_NODE")
}
host=$SLURMD_NODENAME slots=${SLURM_TASKS_PER_NODE%%%%[,(]*} cpus=$SLURM_CPUS_ON_NODE
"""
# A signal for the batch script reaches only this shell, and ends its wait.
_PASSING_ON = b"""set -m
%(command)s <&0 &
set +m
trap 'kill -%(signal)d -- %(group)s$!; again=1' %(signal)d
trap 'kill -- -$!; again=1' TERM
while again=; wait $!; status=$?; [[ $again ]]; do :; done
exit $status
"""


class _Facts(dict[bytes, bytes | int]):
    def get(self, name: bytes, _: Any = None) -> Any:
        if name not in self:
            raise no_counterpart(f"{{{name.decode()}}} in the job's variables")
        return self[name]


def for_job(handover: Handover, payload: Payload, shell: Shell) -> bytes:
    task, spec = handover.task, handover.task.spec
    if b"\0" in (payload.script or b""):
        raise no_counterpart("a NUL byte in a script")
    known = _Facts(templates.facts(task) | {b"node_index": 0, b"rank": 0, b"step": 0})
    known.update({name: b"\0%s\0" % value for name, value in _AT_RUN_TIME.items()})
    known[b"cpus"] = spec.cpus or 1
    variables, own = _variables(handover, payload, shell), _templates(handover, payload)
    lines = [_OPENING % {b"commands": quote(shell.commands)}]
    for name, template in ({templates.HOST_FILE: b"{each_slot}{host}\n"} | payload.files).items():
        if any(b"{tmpdir}/." + name.encode() in value for value in own.values()):
            lines.append(_file(name, template, known))
    if payload.script is not None:
        lines.append(b'printf %%s %s >"$TMPDIR/.script" || exit' % quote(payload.script))
    words = {name: quote(value) for name, value in variables.items()}
    words |= {name: _word(templates.expand(value, known), shell) for name, value in own.items()}
    words[b"PATH"] = b'"$TMPDIR/.bin":' + words.get(b"PATH", b'"$PATH"')
    plain = {name for name in words if _ASSIGNABLE.fullmatch(name)}
    # One command, so that no name of the job's changes what the others expand to.
    lines.append(b"export " + b" ".join(b"%s=%s" % (name, words[name]) for name in sorted(plain)))
    lines.append(b"umask %03o" % spec.umask)
    limits = [f"--{name}={limit}" for name, limit in spec.process_limits.items()]
    prefix: list[bytes | str] = [
        *(["/usr/bin/env", "--"] if words.keys() - plain else []),
        *(b"%s=%s" % (name, variables[name]) for name in sorted(words.keys() - plain)),
        *(["nice", "-n", str(spec.nice)] if spec.nice else []),
        *(["prlimit", *limits, "--"] if limits else []),
    ]
    argv = command_line(spec, payload, b"\0$TMPDIR/.script\0")
    command = b"(exec -- %s %s)" % (join(prefix), b" ".join(map(_word, argv)))
    if (warning := spec.warning_signal) and warning.target != "steps":
        group = b"-" * (warning.target == "all")
        command = _PASSING_ON % {b"command": command, b"signal": warning.signal, b"group": group}
    return b"\n".join((*lines, command, b""))


def _word(text: bytes, shell: Shell | None = None) -> bytes:
    """What stands between two NULs is left to the shell."""
    parts = (shell.there(text) if shell else text).split(b"\0")
    return b"".join(b'"%s"' % part if n % 2 else quote(part) for n, part in enumerate(parts))


def _file(name: str, template: bytes, known: _Facts) -> bytes:
    opening, _, rest = template.partition(b"}")
    target = b'>"$TMPDIR/"' + quote(f".{name}")
    if opening not in _REPEATS:
        return b"printf %%s %s %s" % (_word(templates.expand(template, known)), target)
    line = _word(templates.expand(rest, known))
    loop = b"for ((n = 0; n < %s; n++)); do printf %%s %s; done" % (_REPEATS[opening], line)
    return b"nodes | while read -r host slots cpus; do %s; done %s" % (loop, target)


def _variables(handover: Handover, payload: Payload, shell: Shell) -> dict[bytes, bytes]:
    return {
        name: value if b":" in value else shell.there(value)
        for name, value in unpack_environment(payload.environment).items()
        if not _SLURMS_OWN.fullmatch(name)
        and not (handover.slurm.ssh and _OF_THIS_HOST.fullmatch(name))
    }


def _templates(handover: Handover, payload: Payload) -> dict[bytes, bytes]:
    task, own = handover.task, {}
    for name, template in payload.variables.items():
        is_left_out = _FOR_OUR_LAUNCHERS.fullmatch(name) or name.startswith(b"SLURM")
        if template.endswith(b"_if_any}") and not templates.expand(template, templates.facts(task)):
            continue
        if not _ASSIGNABLE.fullmatch(name):
            raise no_counterpart(f"a template for the variable {quoted(name)}")
        if not is_left_out:
            own[name] = template
    return own | {
        b"SLURM_JOB_NAME": b"{name}",
        b"SLURM_SUBMIT_DIR": b"\0$PWD\0",
        b"QYARD_JOB_ID": task.job_id().encode(),
        b"QYARD_JOB_NAME": b"{name}",
        b"QYARD_CPUS": b"{node_cpus}",
        b"QYARD_NODE": b"{host}",
        b"QYARD_RESTARTS": b"{restarts}",
        **({b"QYARD_TASK_INDEX": b"{index}"} if task.array else {}),
        **({b"QYARD_HOSTFILE": b"{tmpdir}/.hosts"} if task.spec.layout else {}),
    }
