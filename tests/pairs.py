"""Two lab clusters that share no file, are linked by a network, and trust each other."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import eventually
from qyard.lab import link

CLUSTER = """
kind: Cluster
name: {name}
nodes: [controller, submitter, worker]
defaults: {{cpus: 4}}
users: [alice]
qyard: {{auth: key, settings: {{kill_grace: 1s}}}}
"""


class Pair:
    """`home` dials `away`, and its pipe queue `out` leads to `all@away`. Both take jobs.

    `make_lab` is one of the fixtures `qyard_lab` and `qyard_module_lab`; `base` an empty directory.
    """

    def __init__(self, make_lab, base):
        def make(name):
            (base / name).mkdir()
            return make_lab(CLUSTER.format(name=name), base / name)

        with ThreadPoolExecutor() as pool:
            self.home, self.away = pool.map(make, ("home", "away"))
        link.connect(self.home, self.away)
        invitation = self.away.controller.qyard("peer", "invite", "home")
        self.home.controller.qyard("peer", "accept", invitation, "--allow", "submit")
        self.home.controller.qyard("queue", "create", "out", "--pipe", "all@away")
        self.await_link()

    def alice(self, *argv, **options):
        """The output of a command of hers, in her home directory on the submit host of `home`."""
        return self.home.login.output(*argv, user="alice", **options)

    @property
    def files(self):
        """That directory, as this machine sees it."""
        return self.home.hub.homes / "alice"

    def await_link(self):
        def is_up():
            return (
                json.loads(self.home.controller.qyard("peer", "--json"))[0]["state"] == "connected"
            )

        eventually(is_up, "the two clusters to be connected")

    def cut(self):
        link.cut(self.home)

    def heal(self):
        link.heal(self.home)
