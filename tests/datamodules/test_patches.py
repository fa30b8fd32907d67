from pathlib import Path

import numpy as np
import pytest
import torch
from densities import write_photographs
from PIL import Image
from runs import SMALL, result

from ocnode.datamodules.patches import Patches, Photographs
from ocnode.errors import OcnodeError


def loaded(path, **keys):
    data = Patches(str(path), **{"scaling_rows": 200} | keys)
    data.load()
    return data


def test_patches_are_dequantised_windows_from_every_place_of_every_image(tmp_path):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=shape, dtype="u1") for shape in ((9, 11), (10, 8))]
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file)
    views = [np.lib.stride_tricks.sliding_window_view(image, (8, 8)) for image in images]
    windows = np.concatenate([view.reshape(-1, 64) for view in views]).astype(float)
    windows -= windows.mean(axis=1, keepdims=True)

    patches = Photographs(files).patches(500, rng)
    levels = 256 * np.column_stack([patches, -patches.sum(axis=1)])
    nearest = np.abs(levels[:, None] - windows).max(axis=2).argmin(axis=1)
    noise = levels - windows[nearest]
    assert set(nearest) == set(range(len(windows)))
    assert np.ptp(noise, axis=1).max() < 1
    assert noise.var() == pytest.approx(63 / 64 / 12, rel=0.03)


def test_no_image_serves_two_splits(tmp_path):
    flat = {"train/00.png", "train/10.png"}  # every tenth
    for name in [*(f"train/{number:02}.png" for number in range(12)), "test/00.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        stripe = 0 if name in flat else 200 if "test" in name else 100
        Image.fromarray(np.tile(np.uint8([0, stripe]), (8, 4))).save(tmp_path / name)
    data = loaded(tmp_path, test_rows=200)
    fresh = data.fetch("train", torch.arange(200), slice(200), seed=1)
    for rows, stripe in zip([fresh, *data.splits.values()], [100, 100, 0, 200], strict=True):
        assert (256 * (rows[:, 1] - rows[:, 0]) - stripe).abs().max() < 1


def test_a_batch_follows_from_its_seed_and_more_test_rows_only_add(miniatures):
    data, indices = loaded(miniatures / "photographs", test_rows=10), torch.arange(5)
    shares = [data.fetch("train", indices, share, seed=1) for share in (slice(2), slice(2, 5))]
    assert torch.equal(torch.cat(shares), data.fetch("train", indices, slice(5), seed=1))
    assert not torch.equal(torch.cat(shares), data.fetch("train", indices, slice(5), seed=2))
    more = loaded(miniatures / "photographs", test_rows=30)
    assert torch.equal(more.splits["test"][:10], data.splits["test"])


def test_a_gaussian_scores_what_it_does_on_the_published_patches(shared):
    splits = loaded(shared("data/bsds300"), scaling_rows=50_000).splits
    train, test = splits["train"], splits["test"]
    gaussian = torch.distributions.MultivariateNormal(train.mean(0), train.T.cov())
    assert test.shape == (20_000, 63)
    assert gaussian.log_prob(test).mean() == pytest.approx(96.4, abs=1)


def test_faults_in_the_folder_are_named(tmp_path):
    with pytest.raises(OcnodeError, match="not such a folder"):
        loaded(tmp_path)
    write_photographs(tmp_path)
    Image.new("L", (7, 20)).save(tmp_path / "images/test/thin.png")
    with pytest.raises(OcnodeError, match=r"thin\.png could .*: patches need at least 8 × 8"):
        loaded(tmp_path)


def test_a_run_is_tested_on_more_patches_and_on_an_array_of_them(ocnode):
    keys = ("data.path=small/photographs", "data.scaling_rows=200", "data.validation_rows=10")
    keys += ("data.test_rows=10", "data.batch_size=8", "trainer.max_steps=1", "run_dir=run")
    assert "is not BSDS300" in ocnode("fit", "--preset", "bsds300", *SMALL, *keys).err
    np.save("patches.npy", loaded("small/photographs", test_rows=20).splits["test"])
    ocnode("test", "--run", "run", "data.test_rows=20")
    ocnode("test", "--run", "run", "data.path=patches.npy")
    drawn, read = (result(folder)["metrics"] for folder in Path("run/evaluations").iterdir())
    assert drawn["test/nll"] == read["test/nll"] != result("run")["metrics"]["test/nll"]
