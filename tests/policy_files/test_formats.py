"""Policy files, read into a cluster in memory."""

import os
import random

import pytest

from harness import ROOT
from qyard.formats import policy_files
from qyard.model.errors import QyardError
from qyard.model.setting_values import PrimeHours
from qyard.model.settings import resolve

EXAMPLE = ROOT / "examples/cplant"


@pytest.fixture
def read(tmp_path):
    def read_one(name, text):
        (full,) = (each for each in policy_files.READERS if each.endswith(f"/{name}"))
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return policy_files.read({full: str(tmp_path / name)})

    return read_one


@pytest.fixture
def settings(read):
    return lambda name, text, host="": resolve(read(name, text)[0].settings, host)


def test_torques_sched_config(read):
    declared, remarks = read(
        "sched_config",
        "round_robin: False\tall\nby_queue: True prime\nstrict_fifo: false ALL\n"
        "fair_share: true\tnon_prime\nhelp_starving_jobs\tfalse\tALL\nsort_queues true ALL\n"
        "load_balancing: true ALL\nsort_by: multi_sort\nkey: high_priority_first\n"
        "key: large_walltime_first prime\nmax_starve: 24:00:00\nhalf_life: 12:00:00\n"
        "sync_time: 1:00:00 # hourly\nfair_shar: true\n",
    )

    found = resolve(declared.settings)
    assert (found.sort, found.nonprime_sort) == (
        ("-priority", "-time"),
        ("fair_share", "-priority"),
    )
    assert (found.max_starve, found.half_life, found.placement) == (0, 43200, "least_loaded")
    assert remarks == [
        "sched_priv/sched_config:13: sync_time has no effect: usage is stored as it changes",
        "sched_priv/sched_config:14: there is no key 'fair_shar' (did you mean fair_share?); "
        "the line has no effect",
    ]


def test_the_sched_config_of_openpbs(settings):
    found = settings(
        "sched_config",
        'strict_ordering: true ALL\njob_sort_key: "ncpus HIGH" ALL\njob_sort_key: "walltime LOW"\n'
        "fairshare_decay_time: 24:00:00\nfairshare_decay_factor: 0.25\n"
        "dedicated_prefix: own\nsmp_cluster_dist: pack\n"
        "server_dyn_res: \"matlab !/opt/count -f '#1'\"\n",
    )

    assert (found.sort, found.nonprime_sort, found.backfill) == (
        ("-cpus", "time"),
        None,
        "in_order",
    )
    assert (found.half_life, found.dedicated_prefix, found.primetime_prefix) == (43200, "own", "p_")
    assert found.server_dyn_res == {"matlab": "/opt/count -f '#1'"}


def test_strict_fifo_lets_nothing_pass(settings):
    found = settings("sched_config", "strict_fifo: true\nsort_by: shortest_job_first\n")

    assert (found.sort, found.backfill) == (("submitted",), "off")


def test_holidays_and_prime_hours(read):
    declared, remarks = read(
        "holidays",
        "YEAR 2096\nweekday 0600 1730\nfriday 2200 0600\nsaturday none all\n"
        "* a comment\n60 Feb 29 Leap Day\n359 Dec 25 Christmas\nYEAR 2097\n1 Jan 1\n",
    )

    found = resolve(declared.settings)
    assert found.prime_hours == (
        *(PrimeHours(day, 360, 1050) for day in range(4)),
        *(PrimeHours(4, 0, 360), PrimeHours(4, 1320, 1440), PrimeHours(6, 0, 1440)),
    )
    assert found.holidays == ("2096-02-29", "2096-12-24", "2097-01-01")
    assert remarks == [
        "sched_priv/holidays:7: day 359 is 2096-12-24, not the date beside it; the number counts"
    ]


def test_without_a_year_all_time_is_prime_time(read):
    declared, remarks = read("holidays", "weekday 0600 1730\n1 Jan 1\n")

    assert not declared.settings
    assert "all time is prime time" in remarks[0]


def test_dedicated_time(settings):
    text = "00/00/0000 00:00 00/00/0000 00:00\n12/31/2030 22:00\t1/1/31 24:00\n"

    assert settings("dedicated_time", text).dedicated_time == (
        ("2030-12-31T22:00:00", "2031-01-02T00:00:00"),
    )


def test_nodes(settings):
    text = "s[1-2]:ts\n\n# the big one\nbig np = 16 gpus=2 fast ib\n"

    assert settings("nodes", text, "s2").time_shared
    assert settings("nodes", text).placement == "least_loaded"
    big = settings("nodes", text, "big")
    assert (big.time_shared, big.cpus, len(big.gpus), big.features) == (
        False,
        16,
        2,
        ("fast", "ib"),
    )


def test_every_directive_of_the_mom_is_a_setting_or_a_remark(read):
    text = "$cplant_grace -1\n$clienthost a\n$usecp *:/home  /home\n$novel 1\narch alpha\n"
    declared, remarks = read("config", text)

    found = resolve(declared.settings)
    assert (found.cplant_grace, found.usecp) == (-1, (("*", "/home", "/home"),))
    assert [remark.split(":")[1] for remark in remarks] == ["2", "4", "5"]


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("sched_config", "\nsort_by: shortest_first", ":2: .*did you mean shortest_job_first"),
        ("sched_config", "fair_share: perhaps", ":1: 'perhaps' is neither yes nor no"),
        ("sched_config", "fair_share: true daytime", ":1: 'daytime' is none of all, prime"),
        ("sched_config", "half_life:", ":1: .*is not KEY: VALUE"),
        ("sched_config", "nonsense here", ":1: there is no key 'nonsense'"),
        ("sched_config", 'server_dyn_res: "a !count"', ":1: 'count' is not an absolute path"),
        ("sched_config", "half_life: 1h".encode("utf-16"), "not text in ASCII or UTF-8"),
        ("holidays", "YEAR 2027\nweekday 0600 2500", ":2: '2500' is neither a time"),
        ("holidays", "YEAR 2027\n366 Dec 31", ":2: '366' is outside the range 1 to 365"),
        ("holidays", "1 Jan 1\nYEAR 2027", ":1: this holiday comes before the YEAR line"),
        ("dedicated_time", "31/01/2030 08:00 31/01/2030 09:00", ":1: .*the month comes first"),
        ("dedicated_time", "01/31/2030 08:00 01/31/2030 08:00", ":1: .*does not end after"),
        ("resource_group", "a 1 root 1\nb 2 c 1\nc 3 root 1", ":2: no earlier line has .*'c'"),
        ("resource_group", "a 1 root 1\na 2 root 1", ":2: 'a' is also on line 1"),
        ("nodes", "n1 np=many", ":1: 'many' is not a whole number"),
        ("nodes", "n1\nn1.example.org:ts", ":2: node n1 is also on line 1"),
        ("config", "$cplant_grace soon", ":1: 'soon' is not a duration"),
        ("config", "#" * (5 << 20), "larger than the limit of 4M"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(read, name, text, fault):
    with pytest.raises(QyardError, match=fault):
        read(name, text)


@pytest.mark.parametrize("name", policy_files.READERS)
def test_a_file_saved_on_windows_reads_the_same(read, name):
    text, short = (EXAMPLE / name).read_text(), os.path.basename(name)
    saved = "\ufeff" + text.replace(" ", " \t").replace("\n", " \r\n") + "\r\n"

    assert read(short, saved) == read(short, text)


@pytest.mark.parametrize("name", policy_files.READERS)
def test_a_damaged_file_is_refused_or_gives_sound_settings(read, name):
    chance, original = random.Random(name), (EXAMPLE / name).read_bytes()
    refused = 0
    for _ in range(200):
        text = bytearray(original)
        for _ in range(3):
            text[chance.randrange(len(text))] = chance.choice(b"09 \n:=*#\"'-/[\xb2a")
        try:
            resolve(read(os.path.basename(name), bytes(text))[0].settings, "service-0")
        except QyardError as error:
            assert str(error).startswith(f"{name}:")
            refused += 1
    assert refused
