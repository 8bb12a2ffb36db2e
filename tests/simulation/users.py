"""A seed's workload, and the commands that bring it: they ask again until they have an answer."""

import asyncio
from contextlib import suppress

import msgspec
from simulation.audit import GIB, LICENCES, QUEUES, Job
from simulation.kernel import Host, Process
from simulation.runners import Script

from qyard.model import actions
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref, parse_array
from qyard.model.spec import Chunk, Condition, Dependency, JobSpec, Layout, Payload, Submission
from qyard.model.task import ON_NODE
from qyard.wire import requests as rq
from qyard.wire.framing import Unpacker, pack

_PATIENCE_SECONDS = 5
_PAUSES = (actions.PutOnHold(), actions.Release()), (actions.Suspend(), actions.Resume())
_PASSING = (Cause.STORE, Cause.UNREACHABLE, Cause.BUSY)


class _Answer(asyncio.Protocol):
    def __init__(self):
        self._unpacker = Unpacker(rq.Accepted | rq.Results | rq.Done | rq.Refusal)
        self.reply = asyncio.get_running_loop().create_future()

    def data_received(self, data):
        self._unpacker.feed(data)
        if (reply := self._unpacker.pop()) and not self.reply.done():
            self.reply.set_result(reply)

    def connection_lost(self, exc):
        if not self.reply.done():
            self.reply.set_result(None)


class Users:
    def __init__(self, kernel, heads, audit):
        self._kernel, self._heads, self._audit = kernel, heads, audit
        self._dice = kernel.dice("workload")
        self._pauses = []
        login = Host(kernel, "login")
        self._shells = {name: Process(login, name) for name in ("root", "ada", "bea")}

    @property
    def busy(self):
        return any(shell.tasks for shell in self._shells.values())

    async def _ask(self, request):
        while True:
            with suppress(QyardError, TimeoutError):
                transport, answer = await self._heads.reach(), _Answer()
                transport.set_protocol(answer)
                transport.write(pack(request))
                try:
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        reply = await answer.reply
                finally:
                    transport.close()
                if reply and not isinstance(reply, rq.Refusal):
                    return reply
                assert reply is None or reply.cause in _PASSING, reply
            await asyncio.sleep(0.5)

    def set_up(self, settings, lease):
        async def configure():
            licences = {f"resource.{name}": count for name, count in LICENCES.items()}
            for key, value in (settings | licences).items():
                await self._ask(rq.Assign(key, str(value)))
            await self._ask(rq.Assign("operators", "ada,bea"))
            for name, limits in QUEUES.items():
                await self._ask(rq.CreateQueue(name, limits | {"lease": lease * (name != "open")}))

        self._shells["root"].create_task(configure())

    def work(self, seconds):
        for number in range(self._dice.randint(8, 24)):
            user = self._dice.choice(("ada", "bea"))
            self._shells[user].create_task(self._live(number, self._dice.uniform(0, seconds)))

    async def _live(self, number, delay):
        await asyncio.sleep(delay)
        dice = self._kernel.dice("job", number)
        job, submission = self._invent(dice, b"job%d" % number)
        self._audit.jobs[submission.spec.name] = job
        (job.id,) = (await self._ask(rq.Submit(submission.spec.name, [submission]))).jobs
        asked = {k: v for k, v in msgspec.to_builtins(job.spec).items() if v and k != "directory"}
        self._kernel.note(f"job {job.id} is accepted: {asked}, {job.script}")
        await asyncio.sleep(dice.expovariate(0.5))
        if job.held:
            job.held = False
            await self._control(job, actions.Release())
        wish = dice.random()
        if wish < 0.12:
            job.cancelled = True
            await self._control(job, actions.Cancel())
            self._audit.cancel_confirmed(job)
        elif wish < 0.24 and job.spec.rerunnable:
            job.requeued = True
            await self._control(job, actions.Requeue(ON_NODE))
        elif wish < 0.4:
            job.paused = True
            pause, go_on = dice.choice(_PAUSES)
            await self._control(job, pause)
            await asyncio.sleep(dice.expovariate(0.3))
            await self._control(job, go_on)
            self._pauses.append((job, go_on))

    def release_all(self):
        """A pause that was asked for twice may have arrived after its end."""
        for job, go_on in self._pauses:
            self._shells["root"].create_task(self._control(job, go_on))
        self._pauses.clear()

    async def _control(self, job, action):
        reply = await self._ask(rq.Control(action, [Ref(job.id)]))
        self._kernel.note(
            f"{type(action).__name__} of job {job.id}: {reply.results[0].message or 'done'}"
        )

    def _invent(self, dice, name):
        def sometimes(chance):
            return dice.random() < chance

        script = Script(dice.choice((0.002, 0.3, 2, 6, 15)), int(sometimes(0.2)), sometimes(0.2))
        fields = {"queue": dice.choice(list(QUEUES)), "rerunnable": sometimes(0.6)}
        array, kind = "", dice.random()
        if kind < 0.12:  # Brief tasks, which are sent ahead.
            script = Script(0.004, stragglers=dice.choice((0, 0, 13)))
            array, fields["queue"] = f"1-{dice.randint(30, 70)}", "open"
        elif kind < 0.3:
            array = dice.choice(("1-4", "1-6%2", "2-8:2,9"))
            script.seconds = min(script.seconds, 2)
        if 0.3 <= kind < 0.5:
            fields["layout"] = Layout((Chunk(2),), least_nodes=2, most_per_node=1)
        elif kind >= 0.12:
            fields |= {"cpus": dice.choice((1, 1, 2)), "memory": dice.choice((0, 0, GIB, 3 * GIB))}
        if kind >= 0.12:
            fields["resources"] = {each: 1 for each in LICENCES if sometimes(0.25)}
            fields |= {"retries": int(sometimes(0.2)), "time_limit": 4 * sometimes(0.15)}
        if (earlier := [job.id for job in self._audit.jobs.values() if job.id]) and sometimes(0.25):
            condition = dice.choice((Condition.OK, Condition.ENDED))
            fields["dependencies"] = (Dependency(condition, dice.choice(earlier)),)
        runs, throttle = parse_array(array) if array else ((), 0)
        spec = JobSpec(name=name, directory=b"/", throttle=throttle, **fields)
        indices = [index for run in runs for index in run.expand()] or [0]
        job = Job(spec, script, indices, held=sometimes(0.1))
        payload = Payload(argv=(msgspec.json.encode(script),))
        return job, Submission(spec, payload, runs, ("user",) * job.held)
