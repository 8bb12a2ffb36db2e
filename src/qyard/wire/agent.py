"""Between server and agent. The agent opens with `Join`, then sends `Report`s."""

from msgspec import Struct

from qyard.model.reports import Order, Report
from qyard.model.settings import Settings
from qyard.model.site import Machine
from qyard.model.spec import Payload
from qyard.model.task import AttemptId, Task


class Join(Struct, tag=True):
    machine: Machine
    reports: list[Report]


class Launch(Struct, tag=True):
    attempt: AttemptId
    task: Task
    payload: Payload
    settings: Settings


ToNode = Launch | Order
