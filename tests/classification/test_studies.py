"""What the scripts' comparisons rest on."""

import numpy as np
import pandas as pd
import pytest
import torch
from benchmark_classifier import network, on_torchdiffeq
from constructed_scans import blend, matched_sets
from lidc_study import compare


@pytest.mark.parametrize(
    ("preset", "shape"), [("thesis/cifar10", (3, 8, 8)), ("nodules", (1, 16, 16, 16))]
)
def test_the_baseline_on_torchdiffeq_is_the_same_network(preset, shape):
    model, images = network(preset, shape).double(), torch.rand(2, *shape, dtype=torch.float64)
    with torch.no_grad():
        torch.testing.assert_close(on_torchdiffeq(model, images), model(images))


def test_decoys_are_benign_and_of_a_similar_size():
    crops = pd.DataFrame({"label": [1, 1, 0, 0, 0, 0], "diameter_mm": [10, 20, 9, 10, 11, 19]})
    assert [(row, list(similar)) for row, similar in matched_sets(crops, 1.2)] == [(0, [2, 3, 4])]


def test_a_blended_crop_shows_its_nodule_and_not_its_padding():
    block, crop = np.full((40, 40, 40), -850.0), np.full((24, 24, 24), -1000)
    crop[11:13, 11:13, 11:13] = crop[0, 0, 0] = 50
    blend(block, crop, np.array([20, 18, 22]))
    assert np.argwhere(block != -850).mean(0).tolist() == [19.5, 17.5, 21.5]
    assert set(block.flat) == {-850, 50}


def test_the_intervals_of_a_lead_are_paired():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"patient_id": range(40), "label": [0, 1] * 20, "ode": rng.random(40)})
    table = table.assign(resnet=table["ode"] ** 2, diameter_mm=table["label"], depth_mm=1.0)
    _, _, diameter, depth, lead, *_ = compare(table, 10)
    assert (diameter[:6], depth[:6], lead) == ("1.0000", "0.5000", "0.0000 (0.000, 0.000)")
