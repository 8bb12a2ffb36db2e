"""The limits on input. `docs/reference.md` states them for users."""

MIB = 1 << 20

FRAME_BYTES = 32 * MIB
SCRIPT_BYTES = 4 * MIB
ENVIRONMENT_BYTES = 2 * MIB
ARGUMENT_BYTES = 2 * MIB
NAME_BYTES = 1024
STAGED_PATHS = 64
PATH_BYTES = 4095
LABEL_BYTES = 64 * 1024
SPEC_BYTES = 256 * 1024
"""All that a job asks for, apart from its dependencies."""
PAYLOAD_BYTES = 13 * MIB
ROWS_BYTES = 128 * MIB
"""The rows that one request makes or changes of one array. Each repeats its spec."""

ARRAY_TASKS = 10_000_000
ARRAY_INDEX = 2**31 - 1
ARRAY_RANGES = 100_000
"""Separate runs of indices in one array, or in one selection of its tasks."""
DEPENDENCIES = 100_000
JOBS_PER_REQUEST = 1000
FOLLOWED = 100_000
NEWS_BYTES = 4 * MIB
"""What the server keeps for a follower that does not read."""
READERS_PER_USER = 32
"""Errands that read a log on a node."""
JOB_ID = 2**53
GIVEN_JOB_ID = 10**15
"""One that an old system brings. It leaves room to go on counting."""
READER_ID = 2 * 10**15
"""From here on are the numbers of the errands that read logs."""
FILTER_SECONDS = 45
"""For all runs of the submit filter for one request, whose sender waits for a minute."""
FILTER_ANSWER_BYTES = MIB
IMPORTED_FILES = 20_000

CPUS = 1_000_000
RANKS = 4096
"""On one node."""
STEP_RANKS = 65_536
CHUNKS = 1000
"""Different kinds, in one job."""
CHUNK_BYTES = 4096
"""Of one, as PBS writes it."""
GPUS_PER_NODE = 256
RESERVATIONS = 1000
RETRIES = 1000
PRIORITY = 2**31 - 1
COUNT = 2**53
SIZE_BYTES = 2**60
SECONDS = 100 * 366 * 86400
EPOCH_SECONDS = 253_402_000_000
"""Late in the year 9999, beyond which dates cannot be printed."""

PEERS = 100
MAPPED_USERS = 10_000
DESTINATIONS = 100
HOPS = 16
OFFERS = 32
"""Of one pipe queue without a run limit, that await their verdicts at once."""
OFFER_BYTES = 16 * MIB
"""The rows of an array that goes to another cluster."""

DEVICES = 1000
DEVICE_BYTES = 8192
COPIES = 1000
DATA_FILES = 1000
DATA_BYTES = 1024 * MIB
DATA_BYTES_PER_USER = 4 * DATA_BYTES
INLINE_DATA_BYTES = 12 * MIB
"""So much of a device job's data is part of its payload. More is uploaded first, in pieces."""
PIECE_BYTES = 4 * MIB
UPLOAD_NAME_BYTES = 16

SLURMS = 100
SLURM_JOBS = 1000
"""Of one user in one Slurm at a time."""
SLURM_ARRAY_TASKS = 100_000

ASSOCIATIONS = 100_000
ACCOUNT_DEPTH = 32
QOS = 1000
ACCOUNT_EDITS = 200_000
SITE_EDITS = 5000
ACCOUNT_LABEL_BYTES = 4096
ACCOUNTS_BYTES = 24 * MIB
LIMIT = 2**63 - 1

PAGE_JOBS = 1000
PAGE_NODES = 200
PAGE_OFFSET = 10**12
SEARCH_BYTES = 1000

CONNECTIONS = 8000
CONNECTIONS_PER_USER = 2000
READS_PER_USER = 2
"""Of the store, at one moment. More wait for their turn."""
LONG_LISTINGS_PER_USER = 64
LONG_LISTINGS_PER_USER_ON_POSTGRES = 16
"""There each holds one of the 32 connections that all users' listings share."""
UNPROVED_CONNECTIONS = 200
"""From one address."""
UNPROVED_FRAME_BYTES = 64 * 1024
ENTRY_BYTES = 60_000
"""A user's account with the names of their groups, which travels in such a frame."""
STALL_SECONDS = 10

TOKEN_SECONDS = 366 * 86400
TOKEN_BYTES = 128 * 1024
HTTP_HEADER_SECONDS = 20
HTTP_BODY_BYTES = 8 * MIB
HTTP_CONNECTIONS = 2000
HTTP_REQUESTS_PER_USER = 200
HTTP_STREAMS = 500
HTTP_STREAMS_PER_USER = 20
HTTP_LOG_BYTES = MIB

LOG_LINES = 5_000_000
LOG_BYTES = 1024 * MIB
"""Of a workload log, once it is decompressed."""
POLICY_FILE_BYTES = 4 * MIB
QUOTA_RULES = 1000
"""In one quota."""
