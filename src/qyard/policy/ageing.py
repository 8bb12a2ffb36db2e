"""The limits on how many waiting rows gain priority with age. The others queue for a place."""

from qyard.model.task import Task
from qyard.policy.limits import Meter
from qyard.policy.terms import Terms


class Ageing:
    def __init__(self) -> None:
        self._holders: dict[Meter, set[int]] = {}
        self._waiting: dict[Meter, dict[int, Task]] = {}

    def admit(self, task: Task, terms: Terms) -> bool:
        for meter, cap in terms.ageing_rows:
            if len(self._holders.get(meter, ())) >= cap:
                self._waiting.setdefault(meter, {})[task.key] = task
                return False
        for meter, _ in terms.ageing_rows:
            self._holders.setdefault(meter, set()).add(task.key)
        return True

    def leave(self, task: Task, terms: Terms) -> list[Task]:
        """Returns the rows that may now get a place."""
        next_in_turn = []
        for meter, _ in terms.ageing_rows:
            waiting = self._waiting.get(meter, {})
            waiting.pop(task.key, None)
            if task.key in self._holders.get(meter, ()):
                self._holders[meter].remove(task.key)
                next_in_turn += [next(iter(waiting.values()))] if waiting else []
        return next_in_turn
