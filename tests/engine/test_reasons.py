import random

import pytest
from engine.rig import ADA, BEA, GIB

from qyard.engine.reasons import Reasons
from qyard.engine.waiting import waiting_for
from qyard.model.task import State


@pytest.mark.parametrize("seed", range(20))
def test_an_answer_is_shared_only_by_rows_that_would_get_it_anyway(rig, seed):
    chance = random.Random(seed)
    for _ in range(8):
        owner = chance.choice((ADA, BEA))
        fields = {"cpus": chance.randint(1, 2), "memory": chance.choice((0, 3 * GIB))}
        for number in range(chance.randint(1, 4)):
            rig.submit(owner=owner, name=b"%d" % number, **fields)
    cluster = rig.cluster
    pending = [row for (row,) in cluster.jobs.values() if row.state is State.PENDING]
    reasons = Reasons(cluster)
    found = [reasons.of(row.job, row.key, row.indices.last) for row in pending]
    assert found == [waiting_for(cluster, row) for row in pending]
    assert len(set(map(id, found))) < len(found)
