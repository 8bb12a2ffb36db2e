"""Actions on jobs, here or on the peers to which they were sent."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from qyard.engine import access, controls, guests, mirror, overflow
from qyard.engine.cluster import Cluster
from qyard.model import actions
from qyard.model.access import Caller, Role
from qyard.model.actions import Action, Result
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref
from qyard.model.peering import Command
from qyard.model.task import LIVE, Away
from qyard.model.text import printable
from qyard.server.core import Core
from qyard.server.hosting import Hosting
from qyard.server.peer_links import PeerLinks

_CONTROLS_PER_TURN = 250
_VERDICT_SECONDS = 5
_ANSWER_SECONDS = 15


class Controlling:
    def __init__(self, core: Core, links: PeerLinks, hosting: Hosting) -> None:
        self._core, self._links, self._hosting = core, links, hosting
        links.obey = self._obey

    async def control(self, caller: Caller, action: Action, refs: Sequence[Ref]) -> list[Result]:
        results = []
        for start in range(0, len(refs), _CONTROLS_PER_TURN):
            turn = refs[start : start + _CONTROLS_PER_TURN]
            with self._core.changing() as cluster:
                begun = [_control_here(cluster, caller, action, ref) for ref in turn]
            await self._core.committed()
            passing = (
                self._pass_on(caller, each, ref)
                for each, ref in zip(begun, turn, strict=True)
                if not isinstance(each, Result)
            )
            passed = iter(await asyncio.gather(*passing))
            results += [each if isinstance(each, Result) else next(passed) for each in begun]
        return results

    async def _pass_on(self, caller: Caller, action: Action, ref: Ref) -> Result:
        core, results = self._core, []
        for _ in range(_VERDICT_SECONDS * 10):
            doubts = (task.away for task in core.cluster.live_rows_of(ref))
            if not any(a and not a.job and a.peer in core.cluster.traffic.linked for a in doubts):
                break
            await asyncio.sleep(0.1)
        rows = core.cluster.live_rows_of(ref)
        sent = {(task.away.peer, task.away.transfer): task.away for task in rows if task.away}
        here = action if not rows or not all(task.away for task in rows) else None
        if sent and isinstance(action, actions.Requeue):  # Tasks that have ended are ours again.
            here = here or replace(action, states=action.states - LIVE)
            action = replace(action, states=action.states & LIVE)
        if isinstance(action, actions.Deliver) and _has_kept(core.cluster, ref):
            here = action  # Only a row that is live again answers the peer's calls.
        if here:
            with core.changing() as cluster:
                results.append(controls.control(cluster, caller.owner, here, ref))
        for away in sent.values():
            results.append(await self._ask(away, caller, action, core.cluster.resolve(ref)))
        await core.committed()
        unknown = next((each for each in results if each.cause is Cause.BUSY), None)
        done = [each for each in results if each.cause is None]
        if unknown or not done:
            return replace(unknown or results[-1], ref=ref)
        tasks, on_node = sum(each.tasks for each in done), sum(each.on_node for each in done)
        return replace(done[-1], ref=ref, tasks=tasks, on_node=on_node)

    async def _ask(self, away: Away, caller: Caller, action: Action, ref: Ref) -> Result:
        try:
            if not away.job:
                raise QyardError("it has not answered yet", Cause.BUSY)
            if isinstance(action, actions.Alter) and action.changes.get("dependencies"):
                raise QyardError("it cannot wait for jobs of this cluster", Cause.WRONG_STATE)
            by_operator = access.role_of(self._core.cluster, caller) >= Role.OPERATOR
            command = Command(0, away.transfer, ref.indices, action, by_operator)
            result = await self._links.ask(away.peer, command, _ANSWER_SECONDS)
            if isinstance(action, actions.Alter) and result.cause is None:
                with self._core.changing() as cluster:
                    mirror.altered(cluster, ref, action.changes)
        except QyardError as error:
            result = Result(ref, cause=error.cause, message=str(error))
        message = f"job {ref} was sent to {away.peer}: {printable(result.message)}"
        return replace(result, message=message) if result.cause else result

    async def _obey(self, peer: str, command: Command) -> Result:
        try:
            task = guests.commanded(self._core.cluster, (peer, command.transfer))
            caller, _ = await self._hosting.guest(task.owner.name)
            cluster, action = self._core.cluster, command.action
            may_operate = peer in cluster.site.peers and cluster.site.peers[peer].may_operate
            caller = replace(caller, operates=command.by_operator and may_operate)
            refs = [Ref(task.job, command.indices)]
            if isinstance(action, actions.Alter) and cluster.settings.submit_filter:
                (result,) = await self._hosting.filter.alter(caller, action, refs, self.control)
            else:
                (result,) = await self.control(caller, action, refs)
        except QyardError as error:
            return Result(Ref(0), cause=error.cause, message=str(error))
        return result


def _has_kept(cluster: Cluster, ref: Ref) -> bool:
    """Of the tasks that have ended."""
    ref = cluster.resolve(ref)
    ended = (task for span in ref.indices or [None] for task in cluster.ended_rows(ref.job, span))
    return any(task.delivery and task.delivery.outstanding for task in ended)


def _control_here(cluster: Cluster, caller: Caller, action: Action, ref: Ref) -> Result | Action:
    """Gives back the action, as the caller may take it, if it has to be passed on."""
    try:
        action = access.permitted_action(cluster, caller, action, ref)
        may_be_away = cluster.traffic.sent and not isinstance(action, actions.Cancel)
        rows = cluster.live_rows_of(ref) if may_be_away else []
        if any(overflow.has_left(cluster, task) for task in rows):
            overflow.permit(cluster, action, rows)
        elif any(task.away for task in rows):
            return action
    except QyardError as error:
        return Result(ref, cause=error.cause, message=str(error))
    return controls.control(cluster, caller.owner, action, ref)
