"""The six keys that choose between the builtin transport and programs such as ssh and sshd."""

from msgspec.structs import replace

from qyard.dialects.sge.site import CONFIGURATION_LABEL, Site
from qyard.model.errors import QyardError
from qyard.model.settings import Settings, resolve
from qyard.model.spec import JobSpec
from qyard.model.text import quoted

BUILTIN = "builtin"
KEYS = tuple(
    f"{service}_{end}" for service in ("qlogin", "rlogin", "rsh") for end in ("command", "daemon")
)


def program(key: str, text: str) -> list[str] | None:
    """Empty for the builtin transport, and None for `none`."""
    if text.lower() in (BUILTIN, "none"):
        return [] if text.lower() == BUILTIN else None
    if not text.startswith("/"):
        raise QyardError(f"{key}: {quoted(text)} is not builtin, none or an absolute path")
    import shlex

    try:
        return shlex.split(text)
    except ValueError:
        raise QyardError(f"{key}: {quoted(text)} has an unfinished quotation") from None


def configured(key: str, settings: Settings) -> list[str] | None:
    return program(key, settings.label.get(CONFIGURATION_LABEL + key, BUILTIN))


def own_host(site: Site) -> str:
    """The cluster's name for the host on which this command runs."""
    if not site.client.home.is_site:
        return site.status.host
    from qyard.local.site import load

    return load(site.client.home).host_name


def client_program(service: str, site: Site) -> list[str]:
    host = own_host(site)
    words = configured(f"{service}_command", resolve(site.status.assignments, host))
    if words is None:
        raise QyardError(f"{service}_command is none on {host}; see qconf -sconf")
    return words


def on_matching_nodes(spec: JobSpec, service: str, external: bool, site: Site) -> JobSpec:
    """Restricted to the nodes whose daemon can answer this host's command."""
    status = site.status
    matching = {
        node.name
        for node in status.nodes
        if (daemon := configured(f"{service}_daemon", resolve(status.assignments, node.name)))
        is not None
        and bool(daemon) == external
    }
    instances = site.instances(spec.queue or status.settings.default_queue)
    allowed = spec.nodes or tuple(node.name for _, node in instances)
    if matching.issuperset(allowed):
        return spec
    if not (nodes := tuple(name for name in allowed if name in matching)):
        kind = "an external program" if external else BUILTIN
        raise QyardError(
            f"{service}_command is {kind} on this host, but {service}_daemon is not on any host "
            f"that the job may use ({', '.join(allowed[:8])}); see qconf -sconf [HOST]"
        )
    return replace(spec, nodes=nodes)
