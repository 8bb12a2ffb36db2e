"""The limits on how many waiting rows gain priority with age. The others queue for a place."""

from collections.abc import Iterator

from qyard.model.task import Task
from qyard.policy.limits import Meter
from qyard.policy.terms import Terms


class Ageing:
    def __init__(self) -> None:
        self.vacant: dict[Meter, None] = {}
        """Each that has lost a holder while rows queue for it."""
        self._holders: dict[Meter, set[int]] = {}
        self._waiting: dict[Meter, dict[int, Task]] = {}
        self._caps: dict[Meter, float] = {}
        """Of those that wait. A QOS may lift the cap for other holders."""

    def admit(self, task: Task, terms: Terms) -> bool:
        for meter, cap in terms.ageing_rows:
            if len(self._holders.get(meter, ())) >= cap:
                self._waiting.setdefault(meter, {})[task.key] = task
                self._caps[meter] = cap
                return False
        for meter, _ in terms.ageing_rows:
            self._holders.setdefault(meter, set()).add(task.key)
        return True

    def leave(self, task: Task, terms: Terms) -> None:
        for meter, _ in terms.ageing_rows:
            waiting = self._waiting.get(meter, {})
            waiting.pop(task.key, None)
            self._holders.get(meter, set()).discard(task.key)
            if waiting:
                self.vacant[meter] = None

    def next_in_turn(self) -> Iterator[Task]:
        """The caller has each leave, and admits it again."""
        while self.vacant:
            meter, _ = self.vacant.popitem()
            cap = self._caps[meter]
            while (waiting := self._waiting[meter]) and len(self._holders.get(meter, ())) < cap:
                yield next(iter(waiting.values()))
