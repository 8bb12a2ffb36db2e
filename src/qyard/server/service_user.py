"""A site's server is started as root, and then is its service user for good."""

from qyard.local import identity, logs, ownership
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.errors import QyardError


def check(home: Home, config: SiteConfig) -> None:
    for rule in ownership.service_rules(home, config):
        for fault in ownership.faults(rule):
            raise QyardError(f"{fault.complaint} ('qyard doctor -f' mends it)")


def become(home: Home, config: SiteConfig) -> None:
    """The log is opened afterwards: root follows no path that the service user can change."""
    user = identity.account(config.service_user)
    identity.become(user, user.pw_gid)
    logs.write_to(home.service_log)
