"""The requests with which a client looks after the cluster itself."""

from collections.abc import Mapping
from typing import Any

from qyard.client.channel import Channel
from qyard.model.errors import QyardError
from qyard.model.site import Reservation
from qyard.wire import requests as rq


class Administration:
    """Part of `Client`."""

    _channel: Channel

    def status(self) -> rq.Status:
        return self._channel.call(rq.GetStatus(), rq.Status)

    def create_queue(self, name: str, changes: Mapping[str, Any]) -> None:
        """`changes` has values for fields of `Queue`."""
        self._channel.call(rq.CreateQueue(name, dict(changes)), rq.Done)

    def edit_queue(self, name: str, changes: Mapping[str, Any]) -> None:
        self._channel.call(rq.EditQueue(name, dict(changes)), rq.Done)

    def remove_queue(self, name: str) -> None:
        self._channel.call(rq.RemoveQueue(name), rq.Done)

    def create_reservation(self, reservation: Reservation, node_count: int = 0) -> rq.Reserved:
        """With a count, so many are chosen among its nodes. With no name, it is given one."""
        return self._channel.call(rq.CreateReservation(reservation, node_count), rq.Reserved)

    def edit_reservation(
        self, name: str, changes: Mapping[str, Any], node_count: int = 0
    ) -> rq.Reserved:
        """`changes` has values for fields of `Reservation`, or `length` in place of `end`."""
        return self._channel.call(rq.EditReservation(name, dict(changes), node_count), rq.Reserved)

    def remove_reservation(self, name: str, *, cancel: bool = False) -> None:
        """Refused while jobs name it, unless they are to be cancelled."""
        self._channel.call(rq.RemoveReservation(name, cancel), rq.Done)

    def edit_node(self, name: str, *, drained: bool | None = None, note: str | None = None) -> None:
        self._channel.call(rq.EditNode(name, drained, note), rq.Done)

    def remove_node(self, name: str) -> None:
        self._channel.call(rq.RemoveNode(name), rq.Done)

    def configure(self, key: str, value: str | None, host: str = "") -> None:
        """Set a setting, for one host or for all. None unsets it."""
        self._channel.call(rq.Assign(key, value, host), rq.Done)

    def read_policy(self, *, dry_run: bool = False) -> rq.PolicyRead:
        """Have the server read its policy files again, as SIGHUP does."""
        return self._channel.call(rq.ReadPolicy(dry_run), rq.PolicyRead)

    def give_up_jobs(self, node: str) -> None:
        """Of a node that is down, on your word that they no longer run."""
        self._channel.call(rq.GiveUpJobs(node), rq.Done)

    def issue_token(self, seconds: int, *, head: bool = False) -> rq.Token:
        """With which hosts can join the site for so long, or one more head."""
        return self._channel.call(rq.IssueToken(seconds, head), rq.Token)

    def hand_over(self, head: str = "") -> str:
        """Have that head lead, by default the first that stands by. Returns its name."""
        if not head:
            heads = self.status().heads
            others = [each for each in heads if each.state != "leader"]
            if not others:
                raise QyardError("this cluster has one server, and no other could take over")
            head = min(others, key=lambda each: each.state != "standby").head.name
        self._channel.call(rq.HandOver(head), rq.Done)
        return head

    def users(self) -> dict[str, int]:
        """The uids that a site has learned from its users' tokens, under clientIds."""
        return self._channel.call(rq.ListUsers(), rq.Users).uids

    def forget_user(self, name: str) -> None:
        self._channel.call(rq.ForgetUser(name), rq.Done)

    def revoke(self, host: str) -> None:
        self._channel.call(rq.Revoke(host), rq.Done)
