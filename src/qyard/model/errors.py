"""The one exception that qyard raises for people to read."""

from enum import StrEnum


class Cause(StrEnum):
    """Why a request failed, for callers that word it in their own way."""

    INVALID = "invalid"
    DENIED = "denied"
    BAD_TOKEN = "bad_token"
    UNREACHABLE = "unreachable"
    STORE = "store"
    BUSY = "busy"
    UNKNOWN_JOB = "unknown_job"
    ENDED = "ended"
    WRONG_STATE = "wrong_state"
    BAD_DEPENDENCY = "bad_dependency"
    UNKNOWN_QUEUE = "unknown_queue"
    QUEUE_DISABLED = "queue_disabled"
    UNKNOWN_NODE = "unknown_node"
    UNKNOWN_RESOURCE = "unknown_resource"
    UNKNOWN_RESERVATION = "unknown_reservation"
    OVERLAP = "overlap"
    UNKNOWN_FEATURE = "unknown_feature"
    BAD_ACCOUNT = "bad_account"
    BAD_QOS = "bad_qos"
    GROUP_DENIED = "group_denied"
    OVER_LIMIT = "over_limit"
    """Of an account or a QOS. The message ends with the limit's name in parentheses."""
    TOO_MANY_JOBS = "too_many_jobs"
    """The message ends with the name of the setting in parentheses."""
    TOO_MANY_NODES = "too_many_nodes"
    TOO_MANY_GPUS = "too_many_gpus"
    TOO_MANY_CPUS = "too_many_cpus"
    TOO_MUCH_MEMORY = "too_much_memory"
    TOO_MUCH_TIME = "too_much_time"
    TOO_MUCH_RESOURCE = "too_much_resource"


class QyardError(Exception):
    """A refusal or failure whose message names the cause."""

    def __init__(self, message: str, cause: Cause = Cause.INVALID) -> None:
        super().__init__(message)
        self.cause = cause
