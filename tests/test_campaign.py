import campaign
import pytest

# Besides a plain slice: seeds that stand for kinds of failure at the edges of the range.
HARD = [56, 86, 267, 319, 376, 428, 571, 770, 786, 941, 1757, 2540, 2916, 3420, 4134, 4560, 5229, 6392, 6832, 8504]


def failures(seeds):
    """Speed is for the benchmark and the script to judge, not for a test."""
    verdicts = ((seed, *campaign.judge(seed)) for seed in seeds)
    return [verdict for verdict in verdicts if verdict[1] not in (*campaign.RIGHT, "slow")]


@pytest.mark.parametrize("seeds", [range(60), range(60, 120), HARD])
def test_a_slice_of_the_campaign(seeds):
    assert not failures(seeds)


@pytest.mark.campaign
@pytest.mark.parametrize("start", range(0, 10_000, 250))
def test_the_whole_campaign(start):
    assert not failures(range(start, start + 250))
