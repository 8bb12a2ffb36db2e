"""The answer to each request. No reply leaves before what it tells of is on the disk."""

import asyncio
import logging
import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from qyard.engine import (
    access,
    administration,
    admission,
    device_jobs,
    device_setup,
    entitlement,
    heads,
    membership,
    overflow,
    quotas,
    reservations,
    steps,
)
from qyard.engine.cluster import Cluster
from qyard.local.home import host_name
from qyard.model import bounds
from qyard.model.access import Caller, Role
from qyard.model.actions import Alter
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Reservation
from qyard.model.spec import Submission
from qyard.model.text import printable
from qyard.model.validation import check_length, check_range
from qyard.model.version import __version__
from qyard.server import accounts, listings, meetings, pages, peers, permissions
from qyard.server.controlling import Controlling
from qyard.server.core import Core
from qyard.server.followers import Followers
from qyard.server.heads import Heads
from qyard.server.hosting import Hosting
from qyard.server.nodes import node_status
from qyard.server.peer_links import PeerLinks
from qyard.server.policy_files import PolicyFiles
from qyard.server.uploads import Uploads
from qyard.server.waiters import Waiters
from qyard.store.payloads import take_apart
from qyard.wire import requests as rq
from qyard.wire import sharing
from qyard.wire.measures import GetMeasures
from qyard.wire.news import Follow


class Handlers:
    def __init__(
        self, core: Core, policy: PolicyFiles, warnings: dict[str, str], hosting: Hosting
    ) -> None:
        self.core = core
        self._policy, self._warnings = policy, warnings
        self._waiters = Waiters(core)
        self._followers = Followers(core)
        self._filter = hosting.filter
        self._uploads = Uploads(core)
        self.links = PeerLinks(core, hosting)
        self.peers = peers.PeerDesk(core, self.links)
        self._controlling = Controlling(core, self.links, hosting)
        self.issue_token: Callable[[rq.IssueToken, Caller], rq.Token] | None = None
        self.heads: Heads | None = None
        self._started = time.time()

    async def answer(self, request: object, caller: Caller, send: listings.SendPart) -> object:
        core = self.core
        permissions.check(core.cluster, caller, request)
        if isinstance(request, accounts.Request):
            return await accounts.answer(core, request, caller, send)
        if isinstance(request, pages.Request):
            return await pages.answer(core, request, send)
        if isinstance(request, peers.Request):
            return await self.peers.answer(request)
        if isinstance(request, rq.Submit) and request.uses:
            request = sharing.restored(request)
        if core.cluster.settings.submit_filter:
            request = await self._filtered(request, caller)
        match request:
            case rq.ListTasks(filter=wanted):
                return await listings.tasks(core, wanted, send)
            case Follow():
                return await self._followers.serve(request, send)
            case GetMeasures():
                return core.measuring.measures(core.cluster)
            case rq.ListSteps(filter=wanted):
                return await listings.steps(core, wanted, send)
            case rq.ListEvents(ref=ref):
                return await listings.events(core, ref, send)
            case rq.ListProspects():
                return await listings.prospects(core, request, send)
            case rq.CountTasks(filter=wanted):
                return await listings.counts(core, wanted)
            case rq.HandOver(head=name):
                if self.heads is None:
                    raise QyardError("this cluster has one server, and no other could take over")
                await self.heads.hand_over(name)
                return rq.Done()
            case rq.ReadPolicy(dry_run=dry_run):
                return await self._policy.read(dry_run)
            case rq.PutPiece():
                return await self._uploads.put(caller, request)
            case rq.GetPiece():
                return await self._uploads.get(caller, request)
            case rq.Wait():
                reply: object = await self._wait(request)
            case rq.Control(Alter() as action, refs) if core.cluster.settings.submit_filter:
                control = self._controlling.control
                return rq.Results(await self._filter.alter(caller, action, refs, control))
            case rq.Control(action=action, refs=refs):
                return rq.Results(await self._controlling.control(caller, action, refs))
            case _:
                with core.changing() as cluster:
                    reply = self._answer_at_once(cluster, request, caller)
        await core.committed()
        return reply

    async def _filtered(self, request: object, caller: Caller) -> object:
        """A job that was accepted already is not judged again when its request is repeated."""
        if isinstance(request, rq.Examine):
            return rq.Examine(*await self._filter.submissions(caller, [request.submission]))
        if isinstance(request, rq.Submit) and not self._accepted(_retry_key(request, caller)):
            return replace(
                request, submissions=await self._filter.submissions(caller, request.submissions)
            )
        return request

    def _accepted(self, key: bytes) -> list[int] | None:
        return self.core.intake.retry_keys.get(key) or self.core.store.jobs_of_retry_key(key)

    def _answer_at_once(self, cluster: Cluster, request: object, caller: Caller) -> object:
        match request:
            case rq.Submit():
                return self._submit(cluster, request, caller)
            case rq.Examine(submission=submission):
                return rq.Examined(_examine(cluster, caller, submission).spec)
            case rq.GetPayload(ref=ref):
                task = access.owned_row(cluster, caller, ref, Role.MANAGER)
                payload = self.core.store.payload(task.payload)
                if task.attempt + task.transfers and task.owner.uid == caller.owner.uid:
                    payload = meetings.with_meetings(
                        cluster, task, payload, caller.host, encrypted=self.core.encrypted
                    )
                return rq.PayloadReply(replace(payload, ticket=None, key=b""))
            case rq.StartStep(ref=ref, spec=spec, payload=payload, shares_cpus=shares):
                access.owned_row(cluster, caller, ref, None)
                return rq.StepStarted(*steps.start_step(cluster, ref, spec, payload, shares))
            case rq.Attach(ref=ref, attachment=attachment):
                access.owned_row(cluster, caller, ref, None)
                steps.connect(cluster, ref, attachment)
                asked = ref, caller.owner.name, caller.host, attachment.mode
                logging.info("job %s: %s on %s asks for its session (%s)", *asked)
            case rq.GetStatus():
                return self._status(cluster)
            case rq.CreateQueue(name=name, changes=changes):
                administration.create_queue(cluster, name, changes)
            case rq.EditQueue(name=name, changes=changes):
                administration.edit_queue(cluster, name, changes)
            case rq.RemoveQueue(name=name):
                administration.remove_queue(cluster, name)
            case rq.CreateDevice(name=name, changes=changes):
                device_setup.create(cluster, name, changes)
            case rq.EditDevice(name=name, changes=changes):
                device_setup.edit(cluster, name, changes)
            case rq.RemoveDevice(name=name):
                device_setup.remove(cluster, name)
            case rq.CreateReservation(reservation=wanted, node_count=count):
                return _reserved(cluster, reservations.create(cluster, caller.owner, wanted, count))
            case rq.EditReservation(name=name, changes=changes, node_count=count):
                return _reserved(cluster, reservations.edit(cluster, name, changes, count))
            case rq.RemoveReservation(name=name, cancel=cancel):
                reservations.remove(cluster, caller.owner, name, cancel=cancel)
            case rq.EditNode(name=name, drained=drained, note=note):
                administration.edit_node(cluster, name, drained, note)
            case rq.RemoveNode(name=name):
                administration.remove_node(cluster, name)
            case rq.Assign(key=key, value=value, host=host):
                administration.assign(cluster, caller.owner, key, value, host, host_name())
            case rq.GiveUpJobs(node=name) if name in cluster.site.slurms:
                overflow.give_up(cluster, name, caller.owner.name)
            case rq.GiveUpJobs(node=name):
                why = f"was given up by {caller.owner.name} while node {printable(name)} was down"
                membership.give_up_jobs(cluster, name, why)
            case rq.Revoke(host=name):
                heads.remove(cluster, caller, name)
                membership.revoke(cluster, name)
            case rq.ListUsers():
                return rq.Users(cluster.site.users)
            case rq.ForgetUser(name=name):
                membership.forget_user(cluster, name)
            case rq.IssueToken():
                if self.issue_token is None:
                    raise QyardError("this cluster is of one machine, and no other can join it")
                return self.issue_token(request, caller)
            case _:
                raise QyardError(f"{type(request).__name__} is not a request", Cause.DENIED)
        return rq.Done()

    def _submit(self, cluster: Cluster, request: rq.Submit, caller: Caller) -> rq.Accepted:
        intake, key = self.core.intake, _retry_key(request, caller)
        check_range(
            "the number of jobs in a request", len(request.submissions), 1, bounds.JOBS_PER_REQUEST
        )
        jobs = self._accepted(key)
        if jobs is None:
            only_batch = all(queue.kind == "batch" for queue in cluster.site.queues.values())
            if only_batch and not cluster.capacities:
                raise QyardError("no node has joined the cluster yet", Cause.UNREACHABLE)
            if problem := self.core.store.problem():
                raise QyardError(problem, Cause.STORE)
            ranges = sum(len(each.array) for each in request.submissions)
            check_range("the number of array ranges in a request", ranges, 0, bounds.ARRAY_RANGES)
            examined = [_examine(cluster, caller, each) for each in request.submissions]
            entitlement.check_queued(cluster, caller.owner, examined)
            jobs = intake.retry_keys[key] = [
                admission.accept(
                    cluster, caller.owner, each, take_apart(each.payload, intake.blobs), caller.host
                ).job
                for each in examined
            ]
        return rq.Accepted(
            jobs, all_nodes_down=cluster.capacities.keys().isdisjoint(self.core.agents)
        )

    async def _wait(self, request: rq.Wait) -> rq.Waited:
        cluster = self.core.cluster
        refs = [cluster.resolve(ref) for ref in request.refs]
        for ref in refs:
            if ref.indices and cluster.any_row(ref) is None:
                raise QyardError(f"there is no task {ref}", Cause.UNKNOWN_JOB)
        check_range("the timeout", request.timeout or 0, 0, bounds.SECONDS)
        try:
            async with asyncio.timeout(request.timeout):
                for ref in refs:
                    await self._waiters.until_ended(ref)
        except TimeoutError:
            return rq.Waited(ended=False)
        return rq.Waited(ended=True)

    def _status(self, cluster: Cluster) -> rq.Status:
        return rq.Status(
            pid=os.getpid(),
            version=__version__,
            host=cluster.site.leader or host_name(),
            heads=self.heads.statuses() if self.heads else [],
            epoch=self.core.store.epoch,
            started=self._started,
            next_job=cluster.next_job,
            problem=self.core.store.problem(),
            settings=cluster.settings,
            assignments=cluster.site.assignments,
            queues=list(cluster.site.queues.values()),
            nodes=[self._node_status(cluster, name) for name in sorted(cluster.capacities)],
            free_resources={
                name: cluster.scheduler.free(name) for name in cluster.settings.resource
            },
            members={name: member.number for name, member in cluster.site.members.items()},
            devices=device_jobs.statuses(cluster),
            slurms=list(cluster.site.slurms.values()),
            warnings=list(self._warnings.values()),
            reservations=sorted(cluster.site.reservations.values(), key=lambda each: each.start),
        )

    def _node_status(self, cluster: Cluster, name: str) -> rq.NodeStatus:
        agent = self.core.agents.get(name)
        return node_status(cluster, name, agent.pid if agent else None)


def _retry_key(request: rq.Submit, caller: Caller) -> bytes:
    check_length("retry key", len(request.retry_key), 64)
    return b"%d:%s" % (caller.owner.uid, request.retry_key)


def _reserved(cluster: Cluster, made: Reservation) -> rq.Reserved:
    return rq.Reserved(made, reservations.jobs_in_the_way(cluster, made))


def _examine(cluster: Cluster, caller: Caller, submission: Submission) -> Submission:
    quotas.learn_groups(cluster, caller)
    if caller.entry or submission.payload.entry:
        submission = replace(submission, payload=replace(submission.payload, entry=caller.entry))
    return admission.examine(
        cluster, access.permitted_submission(cluster, caller, submission), caller
    )
