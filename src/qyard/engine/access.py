"""Who may do what to which job. The server's table says who may send a request at all."""

from msgspec.structs import replace

from qyard.engine.admission import check_access, check_direct, find_queue
from qyard.engine.cluster import Cluster
from qyard.model import actions
from qyard.model.access import Caller, Role
from qyard.model.account_tree import highest_of
from qyard.model.actions import Action
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref
from qyard.model.spec import Submission
from qyard.model.task import ON_NODE, Task

_FOR_OPERATORS = {
    actions.Suspend: "suspend a job",
    actions.Resume: "resume a job",
    actions.StartNow: "start a job out of turn",
    actions.SwapOrder: "reorder jobs",
}
_FOR_COORDINATORS = (actions.Cancel, actions.PutOnHold, actions.Release, actions.Requeue)
# The others could make a job run someone else's code, or write to other files, as its owner.
_ALTERABLE_BY_OTHERS = frozenset(
    {
        *(
            "queue",
            "account",
            "qos",
            "priority",
            "start_after",
            "dependencies",
            "any_dependency",
            "throttle",
        ),
        *("cpus", "memory", "time_limit", "cpu_time_limit", "resources", "exclusive"),
        *("layout", "gpus", "gpu_type", "features", "reservation", "form", "copies"),
        *("nodes", "excluded_nodes", "rerunnable", "retries", "nice", "labels"),
        *("limits", "process_limits"),
    }
)


def _is_on(caller: Caller, hosts: tuple[str, ...]) -> bool:
    names = {caller.host.lower(), *caller.host_aliases}
    listed = {form for host in map(str.lower, hosts) for form in (host, host.partition(".")[0])}
    return not hosts or not names.isdisjoint(listed)


def may_have_role(cluster: Cluster, caller: Caller) -> bool:
    return not (caller.is_guest or caller.plain) and _is_on(caller, cluster.settings.admin_hosts)


def role_of(cluster: Cluster, caller: Caller) -> Role:
    """Away from the admin hosts, everybody is a user. Nothing locks out the cluster's own."""
    owner, settings = caller.owner, cluster.settings
    if caller.is_guest:
        return Role.OPERATOR if caller.operates else Role.USER
    if caller.runs_cluster:
        return Role.MANAGER
    if not may_have_role(cluster, caller):
        return Role.USER
    if owner.uid == 0 or owner.name in settings.managers:
        return Role.MANAGER
    named = Role.OPERATOR if owner.name in settings.operators else Role.USER
    person = cluster.accounts.people.get(owner.name)
    return max(named, person.role) if person else named


def coordinated(cluster: Cluster, caller: Caller) -> tuple[str, ...]:
    person = cluster.accounts.people.get(caller.owner.name)
    return person.coordinates if person and may_have_role(cluster, caller) else ()


def _coordinator_may(cluster: Cluster, caller: Caller, action: Action, ref: Ref) -> bool:
    """Every task named must be charged below their accounts: an array's can differ."""
    if not (tops := coordinated(cluster, caller)):
        return False
    accounts: set[str] = set()
    if isinstance(action, actions.Alter) and action.changes.keys() == {"account"}:
        accounts.add(str(action.changes["account"]))
    elif not isinstance(action, _FOR_COORDINATORS):
        return False
    ref = cluster.resolve(ref)
    for span in ref.indices or [None]:
        rows = cluster.live_rows(ref.job, span)
        if isinstance(action, actions.Requeue) or not rows:
            rows += cluster.ended_rows(ref.job, span)
        accounts.update(row.spec.account for row in rows)
    return all(highest_of(cluster.accounts, account, tops) for account in accounts)


def require(cluster: Cluster, caller: Caller, role: Role, what: str) -> None:
    if role_of(cluster, caller) < role:
        who = "an operator" if role is Role.OPERATOR else "a manager"
        on_admin_host = _is_on(caller, cluster.settings.admin_hosts)
        why = f"{caller.owner.name} is not" if on_admin_host else f"{caller.host} is no admin host"
        why = "the token was made on no admin host" if caller.plain else why
        why = "a peer's operators need the right 'operate' for that" if caller.is_guest else why
        raise QyardError(f"only {who} may {what}, and {why}", Cause.DENIED)


def permitted_submission(cluster: Cluster, caller: Caller, submission: Submission) -> Submission:
    if not _is_on(caller, cluster.settings.submit_hosts):
        raise QyardError(f'host "{caller.host}" is no submit host', Cause.DENIED)
    spec = submission.spec
    if spec.priority > 0 and role_of(cluster, caller) is Role.USER:
        # Scripts from other sites often ask for this, and should still run.
        warning = f"the priority is 0, not {spec.priority}: only an operator may raise it"
        return replace(
            submission, spec=replace(spec, priority=0, warnings=(*spec.warnings, warning))
        )
    return submission


def owned_row(cluster: Cluster, caller: Caller, ref: Ref, unless: Role | None) -> Task:
    """A row of the caller's own job, or of anyone's if the caller has that role."""
    task = cluster.any_row(cluster.resolve(ref))
    if task is None:
        raise QyardError(f"there is no task {ref}", Cause.UNKNOWN_JOB)
    if task.owner.uid != caller.owner.uid and (not unless or role_of(cluster, caller) < unless):
        raise QyardError(f"job {ref} belongs to {task.owner.name}", Cause.DENIED)
    return task


def permitted_action(cluster: Cluster, caller: Caller, action: Action, ref: Ref) -> Action:
    least = Role.USER if _coordinator_may(cluster, caller, action, ref) else Role.OPERATOR
    task = owned_row(cluster, caller, ref, None if isinstance(action, actions.Peek) else least)
    if task.is_internal and not isinstance(action, actions.Cancel):
        raise QyardError(f"job {ref} is an errand, which can only be cancelled", Cause.DENIED)
    if caller.is_guest and isinstance(action, actions.SwapOrder):
        raise QyardError("a peer cannot reorder jobs", Cause.DENIED)  # The other may not be its.
    is_user = role_of(cluster, caller) is Role.USER
    if what := _FOR_OPERATORS.get(type(action)):
        require(cluster, caller, Role.OPERATOR, what)
    elif isinstance(action, actions.PutOnHold) and action.kind != "user":
        require(cluster, caller, Role.OPERATOR, f"place a hold of the kind '{action.kind}'")
    elif isinstance(action, actions.Release) and is_user:
        if {"operator", "system"} & set(action.kinds) & set(task.holds):
            require(cluster, caller, Role.OPERATOR, "release this hold")
        return actions.Release(tuple(kind for kind in action.kinds if kind in ("user", "error")))
    elif isinstance(action, actions.Requeue):
        own = task.owner.uid == caller.owner.uid
        if is_user and own and (queue := cluster.site.queues.get(task.spec.queue)):
            check_access(cluster, queue, caller)
    elif isinstance(action, actions.Alter):
        _check_alteration(cluster, caller, action, task)
        if least is Role.OPERATOR and task.state in ON_NODE:
            _check_recharging(cluster, caller, action, task)
    return action


def _check_recharging(cluster: Cluster, caller: Caller, action: actions.Alter, task: Task) -> None:
    """Else any number of jobs could start with the priority of a scarce QOS or account."""
    person = cluster.accounts.people.get(task.owner.name)
    is_a_label = not (person and person.default_account)
    for field in ("qos",) if is_a_label else ("account", "qos"):
        if field in action.changes:
            require(cluster, caller, Role.OPERATOR, f"change the {field} of a running job")


def _check_alteration(cluster: Cluster, caller: Caller, action: actions.Alter, task: Task) -> None:
    changes = action.changes
    if task.owner.uid != caller.owner.uid and (private := changes.keys() - _ALTERABLE_BY_OTHERS):
        message = f"only {task.owner.name} may change the {min(private)} of job {task.job}"
        raise QyardError(message, Cause.DENIED)
    if role_of(cluster, caller) is not Role.USER:
        return
    if isinstance(name := changes.get("queue"), str) and not task.away:
        queue = find_queue(cluster, name or cluster.settings.default_queue)
        if queue.name != task.spec.queue:
            check_direct(queue)
        check_access(cluster, queue, caller)
    if isinstance(priority := changes.get("priority"), int) and priority > 0:
        require(cluster, caller, Role.OPERATOR, "raise a priority above 0")
    running = [row for row in cluster.jobs.get(task.job, ()) if row.state in ON_NODE]
    for field in changes.keys() & {"time_limit", "cpu_time_limit"}:
        wanted = changes[field]
        limits = (getattr(row.spec, field) for row in running) if task.state in ON_NODE else ()
        if isinstance(wanted, int) and any(had and not 0 < wanted <= had for had in limits):
            require(cluster, caller, Role.OPERATOR, "give a running job more time")
