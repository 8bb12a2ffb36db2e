"""The heads of a site, as each of them answers this host. It needs no leader."""

import asyncio

from qyard.auth import leader, tls
from qyard.local import heads, site
from qyard.local.home import Home
from qyard.model.heads import HeadStatus


def survey(home: Home) -> list[HeadStatus]:
    """Empty where servers hold no election. Users have no key, so the answers are not verified."""
    if not (known := heads.load(home).heads):
        return []
    context = tls.unverified() if site.load(home).security == "tls" else None
    return asyncio.run(leader.survey(known, context))
