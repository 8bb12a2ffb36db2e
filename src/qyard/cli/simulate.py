"""`qyard simulate`."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec import to_builtins

from qyard.cli.migrate import SYSTEMS, read_logs
from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.engine.cluster import Cluster
from qyard.formats import swf
from qyard.formats.declaration.reader import MOST_BYTES
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.limits import POOL
from qyard.model.task import LIVE, State
from qyard.model.text import printable, quoted
from qyard.model.units import parse_duration, parse_integer
from qyard.sim import policies, report
from qyard.sim.history import from_history, from_past
from qyard.sim.measures import summarise
from qyard.sim.replay import Replay, cluster_for
from qyard.sim.workload import MACHINE, Skipped, Workload, from_log, on_the_pool


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise QyardError(f"{quoted(text)} is not KEY=VALUE")
    return key.strip(), value.strip()


def _options(argv: Sequence[str], context: Context) -> Namespace:
    parser = Parser(
        "simulate",
        context,
        "Replay a workload through the scheduler, to see what a policy would do.",
        "log.swf.gz --policy easy --policy default --report waits.html",
        "log.swf.gz --set sort=-size",
        "--history 30d --policy current --settings proposal.yaml",
        "accounting/ --from torque --site site.yaml",
    )
    add = parser.add_argument
    add("log", nargs="?", metavar="LOG", help="in the Standard Workload Format, plain or gzip")
    add(
        "--from",
        dest="system",
        type=str.lower,
        choices=SYSTEMS,
        help="LOG is that system's accounting log, or a directory of them",
    )
    add("--site", metavar="FILE", help="with --from: the YAML that 'qyard import' wrote")
    add(
        "--history",
        nargs="?",
        const=bounds.SECONDS,
        type=checked(parse_duration),
        metavar="TIME",
        help="in place of a log, this cluster's jobs: all, or those that ended so recently",
    )
    add(
        "--policy",
        action="append",
        default=[],
        type=str.lower,
        choices=policies.POLICIES,
        help="a policy to try; may be repeated",
    )
    add(
        "--settings",
        action="append",
        default=[],
        metavar="PATH",
        help="likewise: the YAML of 'qyard apply', a sched_config, or a directory with sched_priv",
    )
    add(
        "--set",
        action="append",
        default=[],
        type=checked(_assignment),
        metavar="KEY=VALUE",
        help="a setting on top of each policy",
    )
    add(
        "--processors",
        type=checked(partial(parse_integer, least=1, most=bounds.CPUS)),
        metavar="N",
        help="the machine's size, in place of the log's MaxProcs",
    )
    add("--report", metavar="FILE", help="write an HTML page with plots")
    parser.add_json()
    options = parser.parse(argv)
    if (options.log is None) == (options.history is None):
        parser.error("give either a log or --history")
    if bool(options.system) != bool(options.site) or (options.system and not options.log):
        parser.error("--from, --site and a log go together")
    options.is_swf = options.log is not None and not options.system
    if not options.is_swf and options.processors:
        parser.error("--processors is for a log; the history runs on the cluster's nodes")
    if options.is_swf and "current" in options.policy:
        parser.error("the policy current is this cluster's, and needs --history")
    if not (options.policy or options.settings):
        options.policy = ["default" if options.is_swf else "current"]
    return options


def simulate(argv: Sequence[str], context: Context) -> int:
    options = _options(argv, context)
    workload = _workload(options, context)
    clusters = dict(_clusters(workload, options, context))
    if options.report:
        open(context.path(options.report), "a").close()  # A bad path shows before the replays.
    results = {}
    for name, cluster in clusters.items():
        arrivals = workload.arrivals
        if options.is_swf and POOL in cluster.settings.resource:
            policies.share_time(cluster, MACHINE)
            arrivals = on_the_pool(arrivals)
        with _progress(context, name, len(arrivals)) as tick:
            results[name] = Replay(cluster).run(arrivals, tick)
    if options.report:
        with open(context.path(options.report), "w", encoding="utf-8") as file:
            file.write(report.page(workload, results))
    if options.json:
        about = {"credit": workload.credit, "skipped": workload.skipped}
        found = [
            {**to_builtins(summarise(each)), "policy": name, "not_run": dict(each.unrun), **about}
            for name, each in results.items()
        ]
        print_json(context, to_builtins(found if len(found) > 1 else found[0]))
    else:
        context.print(workload.title, "")
        print_table(context, report.HEADINGS, report.rows(results))
        if notes := list(report.notes(workload, results)):
            context.print("", *notes)
    return 0


def _workload(options: Namespace, context: Context) -> Workload:
    if options.system:
        with open(context.path(options.site), "rb") as file:
            site = policies.declared(file.read(MOST_BYTES + 1), printable(options.site))
        past = read_logs(options.system, [options.log], context)
        workload = from_past(site, past.jobs)
        workload.skipped += (Skipped(why, count) for why, count in past.skipped.items() if count)
        return workload
    if options.is_swf:
        log = swf.read(context.path(options.log))
        return from_log(log, printable(options.log), options.processors or 0)
    client = context.client
    since = max(time.time() - options.history, 0)
    wanted = Filter(states=frozenset(State) - LIVE, ended_after=since)
    return from_history(client.status(), client.accounts.get(), client.tasks(wanted))


def _clusters(
    workload: Workload, options: Namespace, context: Context
) -> Iterator[tuple[str, Cluster]]:
    """One for each policy, so that a fault in any shows before the first replay."""
    for name in (*options.policy, *options.settings):
        cluster = cluster_for(workload)
        if name in options.policy:
            policies.configure(cluster, policies.POLICIES[name])
        else:
            workload.remarks += policies.configure_from(cluster, context.path(name))
        policies.configure(cluster, dict(options.set))
        yield name, cluster


@contextmanager
def _progress(context: Context, name: str, jobs: int) -> Iterator[Callable[[int], None]]:
    if not context.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(file=context.stderr), transient=True) as bars:
        bar = bars.add_task(escape(printable(name)), total=jobs)
        yield lambda come: bars.update(bar, completed=come)
