import pytest
from msgspec.structs import replace

from qyard.model.errors import QyardError
from qyard.model.users import Entry, portable

ANA = Entry("ana@lab.example", 2001, 513, "Ana Núñez,,,", "/home/ana", "", ((513, "domain users"),))


def test_what_directories_hold_passes_unchanged():
    assert portable(ANA) == ANA


def test_what_is_only_shown_is_mended_and_a_group_keeps_its_number():
    groups = tuple(enumerate(("../x", "a:b", "", "a\nb", "12", "g" * 121, "caf\udce9"), 3000))
    mended = portable(replace(ANA, gecos="N\udcfa\nroot::0:0", groups=groups))
    assert mended.gecos == r"N\xfa\nroot  0 0"
    assert mended.groups == tuple((gid, "") for gid, _ in groups)
    assert portable(mended) == mended


@pytest.mark.parametrize(
    "changes",
    [
        *({"name": name} for name in ("", "0", "..", "a/b", "a:b", "a\nb", "-r", " a", "a,b")),
        {"home": "home"},
        {"shell": "/bin/sh\nroot::0:0::/:"},
        {"uid": 2**32 - 1},
        {"groups": ((-1, "all"),)},
        {"groups": tuple((gid, "g" * 100) for gid in range(1000))},
    ],
)
def test_the_rest_is_refused(changes):
    with pytest.raises(QyardError, match="cannot be sent to other hosts"):
        portable(replace(ANA, **changes))
