"""Heads that come and go."""

from qyard.engine import heads
from qyard.model.heads import Head
from qyard.model.site import Member


def test_a_head_that_enrolled_keeps_its_key_while_it_rules_alone(rig):
    site, enrolled = rig.cluster.site, Member(2, b"key")
    site.members["second"] = enrolled
    for name in ("first", "second"):
        heads.take_office(rig.cluster, Head(name, name, 7817))
        heads.rule_alone(rig.cluster, name)

    assert (site.members, site.heads) == ({"second": enrolled}, {})
