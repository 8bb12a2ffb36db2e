"""`qyard simulate`."""

from collections.abc import Sequence

from msgspec.structs import asdict

from qyard.cli.parser import Parser
from qyard.cli.views import print_json
from qyard.command.context import Context
from qyard.formats import swf
from qyard.sim.measures import summarise
from qyard.sim.policies import POLICIES, configure
from qyard.sim.replay import Replay, cluster_for
from qyard.sim.workload import from_log


def simulate(argv: Sequence[str], context: Context) -> int:
    parser = Parser("simulate", context, "Replay a workload through the scheduler.", "log.swf.gz")
    parser.add_argument("log", metavar="LOG")
    parser.add_argument("--policy", choices=POLICIES, default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_json()
    options = parser.parse(argv)
    workload = from_log(swf.read(context.path(options.log)), options.log)
    cluster = cluster_for(workload)
    configure(cluster, POLICIES[options.policy] | dict(each.split("=", 1) for each in options.set))
    print_json(context, asdict(summarise(Replay(cluster).run(workload.arrivals, lambda _: None))))
    return 0
