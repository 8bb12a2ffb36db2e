"""The agent's process: `python -m qyard.node HOME [LABEL]`."""

import asyncio
import sys
from collections.abc import Callable

from qyard.local import daemon, userdb
from qyard.local.delegation import step_aside
from qyard.local.home import Home, agent_name
from qyard.local.site import SiteConfig
from qyard.node.agent import Agent

LABEL = "".join(sys.argv[2:])


async def serve(home: Home, config: SiteConfig | None, ready: Callable[[], None]) -> None:
    if config:
        userdb.require(config)
    step_aside()
    agent = Agent(home, config, LABEL)
    if config is None or not config.dials:
        await agent.serve(ready)
        return
    from qyard.node.gateway import Gateway

    if config.head:
        from qyard.auth.founder import provide_host_keys

        provide_host_keys(home, config)
    gateway = Gateway(home, config, agent.allegiance)
    listener = await gateway.open()
    renewal = asyncio.create_task(gateway.keep_certificate_fresh())
    try:
        await agent.serve(ready)
    finally:
        renewal.cancel()
        listener.close()


if __name__ == "__main__":
    raise SystemExit(daemon.run(agent_name(LABEL), serve))
