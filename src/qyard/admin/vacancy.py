"""Whether a database can take a new site: `python -m qyard.admin.vacancy HOME URL`.

A process of its own, since PostgreSQL may know the service user by its uid.
"""

import sys
from contextlib import closing

from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.store.location import at


def problem(home: Home, url: str) -> str:
    home.passfile = home.file("sched_priv/pgpass")  # It is not a site's until this has passed.
    try:
        with closing(at(home, url)) as database:
            if database.exists():
                return (
                    f"{database.name} holds a cluster already. To be one more of its heads, join "
                    "it with 'qyard site token --head'"
                )
    except QyardError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    sys.exit(problem(Home(sys.argv[1]), sys.argv[2]) or 0)
