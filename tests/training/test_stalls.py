from math import inf, nan

import pytest
import torch
from ranks import on_two_ranks
from runs import TABLE, TINY, assert_same_training, callbacks, result, saved

from ocnode.errors import OcnodeError
from ocnode.training.schedule import Schedule, Stalls

FIT = ("fit", *TABLE, *TINY, "model.schedule.warmup=0", "model.schedule.decay=0")


@pytest.mark.parametrize(
    ("cumulative", "expected"),
    [
        (False, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3]),
        (True, [0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 3, 4]),
    ],
)
def test_a_stall_is_more_validations_than_the_patience_without_a_new_best(cumulative, expected):
    schedule, stalls, counts = Schedule(patience=1, cumulative=cumulative), Stalls(), []
    for score in (5, 6, 4, 4, nan, inf, 3, 3.5, 3.4, 3.3, 3.2, 3.1):
        stalls.observe(score, schedule)
        counts.append(stalls.count)
    assert counts == expected


def test_with_a_margin_a_plateau_is_no_stall_and_overfitting_is():
    schedule, stalls, counts = Schedule(patience=1, margin=0.1), Stalls(), []
    for score in (-5, -4.9, -4.6, -5, -4.4, -4):
        stalls.observe(score, schedule)
        counts.append(stalls.count)
    assert counts == [0, 0, 0, 0, 0, 1]


def test_stalls_cannot_be_counted_without_a_patience():
    with pytest.raises(OcnodeError, match=r"needs model\.schedule\.patience"):
        Schedule(stalls=2)


def test_stalls_lower_the_rate_and_end_a_run_also_when_it_is_resumed(ocnode):
    keys = ("model.schedule.patience=1", "model.schedule.stalls=2", "trainer.val_check_interval=1")
    fit = (*FIT, *keys, "trainer.max_steps=50")
    # The second rank alone would see an improvement at every step.
    scores = {"Scores": {"first": [2, 1, 1, 1, 1, 1], "others": [9, 8, 7, 6, 5, 4]}}
    watch = callbacks(**scores, Watch={"name": "seen"})
    assert "stall 2 of val/nll" in on_two_ranks(*fit, "run_dir=two", watch).err
    for rank in (0, 1):
        assert torch.load(f"seen-{rank}.pt")["rates"] == pytest.approx([0.01] * 4 + [0.001] * 2)

    ocnode(*fit, "run_dir=whole", callbacks(**scores))
    for step in (5, 6):  # between the stalls, and at the last
        ocnode(*fit, "run_dir=cut", callbacks(**scores, Signal={"step": step}), status=143)
    ocnode(*fit, "run_dir=cut", callbacks(**scores))
    assert (result("cut")["steps"], result("cut")["best_step"]) == (6, 2)
    assert_same_training("whole", "cut")


def test_weights_are_clamped_and_a_checkpoint_without_stalls_resumes(ocnode):
    fit = (*FIT, "trainer.max_steps=2", "run_dir=run", "model.weight_limits=0.25")
    ocnode(*fit, callbacks(Signal={"step": 1}), status=143)
    checkpoint = saved("run")
    del checkpoint["callbacks"]["Budget"]["stalls"]
    torch.save(checkpoint, "run/last.ckpt")
    ocnode(*fit)
    weights = [x for name, x in saved("run")["state_dict"].items() if ".field." in name]
    assert max(x.abs().max() for x in weights) == 0.25
