import campaign
import pytest


def faults(seeds):
    verdicts = {seed: campaign.safely(seed) for seed in seeds}
    assert sum(x.outcome == "solved" for x in verdicts.values()) > 0.8 * len(verdicts)
    return {seed: x for seed, x in verdicts.items() if x.outcome in campaign.FAULTS}


@pytest.mark.parametrize("seeds", [range(2, 21), range(22, 41)])
def test_a_slice_of_the_campaign(seeds):
    assert not faults(seeds)


@pytest.mark.campaign
@pytest.mark.parametrize("start", range(800_000, 805_000, 250))
def test_the_whole_campaign(start):
    assert not faults(range(start, start + 250))
