from qyard.stream.pmi import Exchange, process_mapping


def test_the_mapping_is_short_for_blocks_and_for_turns():
    assert process_mapping([0, 0, 1, 1, 2]) == b"(vector,(0,2,2),(2,1,1))"
    assert process_mapping([0, 1, 2] * 500 + [0]) == b"(vector,(0,3,1))"
    assert process_mapping([0, 0, 1, 0]) == b"(vector,(0,1,2),(1,1,1))"


def test_what_is_put_before_a_barrier_is_there_after_it_however_lines_are_cut():
    pmi = Exchange([0, 1])
    assert pmi.hear(0, b"cmd=put kvsname=qyard key=a val") == []
    assert len(pmi.hear(0, b"ue=x=1 y\ncmd=barrier_in\n")) == 1
    assert sorted(pmi.hear(1, b"cmd=barrier_in\n")) == [(n, b"cmd=barrier_out\n") for n in (0, 1)]
    ((_, reply),) = pmi.hear(1, b"cmd=get kvsname=qyard key=a\n")
    assert reply.endswith(b" value=x=1 y\n") and not pmi.problem


def test_a_rank_may_end_without_mpi_unless_others_wait_for_it():
    pmi = Exchange([0, 0])
    pmi.hear(0, b"")
    assert not pmi.problem
    pmi.hear(1, b"cmd=barrier_in\n")
    assert "rank 0 ended while others waited" in pmi.problem
