import pytest
import torch

from ocnode.training.batches import Batches, derive_seed


def fetch(indices, share, seed):
    return indices[share]


def test_an_epoch_shows_every_sample_in_full_batches_and_a_new_order():
    batches = Batches(fetch, samples=11, batch_size=4, seed=0)
    first, second = (torch.stack([batches[n].data for n in range(at, at + 3)]) for at in (0, 3))
    assert first.unique().tolist() == second.unique().tolist() == list(range(11))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_evaluation_counts_each_sample_once_in_order(ranks):
    loaders = [Batches(fetch, 11, 4, rank, ranks) for rank in range(ranks)]
    seen = [loader[number].data for number in range(3) for loader in loaders]
    assert torch.cat(seen).tolist() == list(range(11))


def test_different_keys_give_different_seeds():
    keys = [(0,), (0, 0), (0, 1), (1, 0), (0, "noise", 1), (0, "order", 1), (1, "noise", 0)]
    assert len({derive_seed(*key) for key in keys}) == len(keys)
