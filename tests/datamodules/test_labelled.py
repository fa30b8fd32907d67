"""Labels and splits of CT and of pictures, and augmentation."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import chest, patterns, write_cifar, write_idx, write_images, write_series
from PIL import Image

from ocnode.classification.samples import Samples
from ocnode.datamodules.augmentation import Augmentation
from ocnode.datamodules.ct.nlst import nlst_cohort
from ocnode.datamodules.ct.nodules import Nodules
from ocnode.datamodules.ct.scans import Scans
from ocnode.datamodules.image_archives import CIFAR10, MNIST
from ocnode.datamodules.images import ImageFolder
from ocnode.datamodules.pictures import read_picture
from ocnode.datamodules.splits import TEST
from ocnode.datamodules.strata import stratified_parts
from ocnode.errors import OcnodeError
from ocnode.tables import read_table
from ocnode.training.folder import RunFolder

pytestmark = pytest.mark.usefixtures("workplace")


def loaded(kind, path, **keys):
    data = kind(path=str(Path(path).absolute()), **keys)
    data.load()
    return data


def nodules(table, path="small/crops", **keys):
    table.to_csv("edited.csv", index=False)
    return loaded(Nodules, path, labels="edited.csv", spacing=16, size=8, **keys)


@pytest.fixture
def table():
    return pd.read_csv("small/crops/labels.csv").astype(object)


def test_folds_keep_patients_whole_share_out_the_positives_and_test_everyone_once():
    rng = np.random.default_rng(0)
    patients, labels = rng.integers(300, size=700), (rng.random(700) < 0.05).astype(int)
    samples = Samples(labels, labels, labels, patients)
    folds = [stratified_parts(samples, None, (0.2, 0.1), 0, (fold, 5)) for fold in range(5)]
    assert (np.sum([parts == TEST for parts in folds], axis=0) == 1).all()
    ill = len(set(patients[labels == 1]))
    for parts in folds:
        assert pd.Series(parts).groupby(patients).nunique().max() == 1
        counts = [len(set(patients[(parts == part) & (labels == 1)])) for part in range(3)]
        assert counts == pytest.approx([0.64 * ill, 0.16 * ill, 0.2 * ill], abs=1.1)


def test_the_split_ignores_the_order_of_rows_and_the_spelling_of_labels(table):
    expected = nodules(table).records["split"]
    table["label"] = table["label"].map({0: "Benign", 1: " MALIGNANT"})
    table["file"] = "image\\" + table["file"]
    found = nodules(table[::-1]).records["split"][::-1]
    assert found[["label", "split"]].values.tolist() == expected[["label", "split"]].values.tolist()


@pytest.mark.parametrize(
    ("column", "value", "fault"),
    [
        ("label", None, "column 'label' is blank in rows 5"),
        ("label", 3, "row 5: '3' is not understood"),
        ("patient_id", None, "column 'patient_id' is blank in rows 5"),
        ("file", "absent.nii", "row 5: 'absent.nii' was not found"),
        ("file", "07.nii", "rows 5 and 9.*are the same scan"),
        ("part", "test", "patients 'Patient0-01' in more than one part"),
        ("part", "later", "row 5: 'later' is not understood"),
    ],
)
def test_a_fault_in_the_table_is_named(table, column, value, fault):
    table["part"] = "train"
    table.loc[3, column] = value
    with pytest.raises(OcnodeError, match=fault):
        nodules(table, split="part")


def test_a_given_split_is_kept_unless_a_part_has_one_class(table):
    table["part"] = ["test"] * 4 + ["train"] * 20
    assert nodules(table, split="part").splits["test"].files.tolist() == table["file"][:4].tolist()
    table.loc[0, "label"] = 0
    with pytest.raises(OcnodeError, match="test part has no sample of class 'positive'"):
        nodules(table, split="part")


def test_unlabelled_and_broken_crops_are_named(table, caplog):
    assert len(nodules(table[:-1]).records["split"]) == 23
    assert "no label in edited.csv, and are left out: 'image/23.nii'" in caplog.text
    shutil.copytree("small/crops", "crops")
    os.truncate("crops/image/05.nii", 500)
    with pytest.raises(OcnodeError, match=r"row 7: .*05.nii is truncated"):
        nodules(table, "crops")


def test_the_fingerprint_follows_labels_and_voxels_but_not_the_place(table):
    first = nodules(table).fingerprint()
    shutil.copytree("small/crops", "crops")
    assert nodules(table, "crops").fingerprint() == first
    file = Path("crops/image/05.nii")
    file.write_bytes(file.read_bytes()[:-2] + b"\0\0")
    assert nodules(table, "crops").fingerprint() != first
    table.loc[1, "label"] = 1
    assert nodules(table).fingerprint() != first


def test_an_accent_is_the_same_however_it_is_encoded(table):
    shutil.copytree("small/crops", "crops")
    Path("crops/image/00.nii").rename("crops/image/Zoe\u0308.nii")
    table.loc[0, "file"], table.loc[:1, "patient_id"] = "Zoë.nii", ["Zoë", "ZOE\u0308"]
    assert nodules(table, "crops").records["split"]["patient_id"][:2].tolist() == ["Zoë"] * 2


def recorded(data, run):
    RunFolder(run).write_records(data.records)
    return RunFolder(run).records


def parts(data, by="patient_id"):
    return data.records["split"].set_index(by)["split"].to_dict()


@pytest.mark.parametrize("keys", [{}, {"folds": 2, "fold": 1}, {"split": "part"}])
def test_no_patient_is_held_out_that_the_weights_or_their_forebears_learnt_from(table, keys):
    first, second = nodules(table[:12]), nodules(table[12:])
    second.check_unseen(recorded(first, "first"))
    before, order = parts(first) | parts(second), ["train", "validation", "test"].index
    table["part"] = table["patient_id"].map(before | {first.splits["train"].groups[0]: "test"})
    plain, third = (nodules(table, split_seed=3, **keys) for _ in range(2))
    third.check_unseen(recorded(second, "second"))
    assert any(order(part) > order(before[name]) for name, part in parts(plain).items())
    assert all(order(part) <= order(before[name]) for name, part in parts(third).items())
    assert keys or parts(third) == before
    plain.recall_split(recorded(third, "third"))
    assert parts(plain) == parts(third)


def test_new_data_is_scored_without_the_patients_that_the_weights_learnt_from(table, caplog):
    trained = nodules(table)
    records = recorded(trained, "run")

    def scored(rows, split, **keys):
        data = nodules(rows.assign(patient_id=rows["patient_id"].str.upper()), **keys)
        data.load_new(split)
        data.check_unseen(records)
        return set(data.splits[split].files)

    files = {name: set(part.files) for name, part in trained.splits.items()}
    assert scored(table, "test") == files["test"]
    assert "Left out the 20 samples that run learnt from" in caplog.text
    assert scored(table, "val") == files["val"] | files["test"]
    seen = table[table["file"].isin(files["train"])]
    with pytest.raises(OcnodeError, match=r"fewer than two classes.*same_patients=false"):
        scored(seen, "test")
    assert scored(seen, "test", same_patients=False) == files["train"]
    with pytest.raises(OcnodeError, match=r"can't be held out.*no sample.*same_patients=false"):
        nodules(seen).check_unseen(records)


def test_identifiers_that_look_like_numbers_are_recalled_as_text(table, monkeypatch):
    first, second = nodules(table), nodules(table, split_seed=3)
    for data in first, second:
        for samples in data.splits.values():
            samples.groups = np.array([f"1.{name[-2:]}0" for name in samples.groups])
    first.records["split"]["patient_id"] = "1." + table["patient_id"].str[-2:] + "0"
    monkeypatch.setattr(Nodules, "load", None)  # nothing is read again
    second.check_unseen(recorded(first, "run"))
    assert parts(second, "file") == parts(first, "file")


def test_pictures_keep_their_parts_when_renamed_and_joined_by_others():
    first = loaded(ImageFolder, "small/pictures", size=8)
    shutil.copytree("small/pictures", "set")
    for file in list(Path("set").glob("*/*")):
        file.rename(file.with_name(f"old-{file.name}"))
    write_images("set", seed=1)
    second = loaded(ImageFolder, "set", size=8)
    assert not parts(first, "digest").items() <= parts(second, "digest").items()
    second.check_unseen(recorded(first, "run"))
    assert parts(first, "digest").items() <= parts(second, "digest").items()
    assert [second.size(split) for split in ("train", "val", "test")] == [30, 6, 6]


def write_study(layout, pid, screen, voxels=None, series="B50f", **tags):
    folder = {
        "tcia": f"NLST/{pid}/01-02-{1999 + screen}-NA-NLST-LSS-70457/2.000000-{screen}OPA{series}",
        "idc": f"nlst/{pid}/1.2.840.{pid}.{screen}/CT_1.2.840.{pid}.{screen}.{len(series)}",
    }[layout]
    about = {"StudyDate": f"{1999 + screen}0102", "SeriesDescription": f"{screen},OPA,SE,{series}"}
    voxels = np.zeros((2, 2, 2)) if voxels is None else voxels
    return write_series(f"data/{folder}", voxels, (16, 16, 24), PatientID=str(pid), **about | tags)


@pytest.mark.parametrize("layout", ["tcia", "idc"])
def test_nlst_is_labelled_by_the_days_to_diagnosis(layout):
    rows = ["pid,scr_days0,scr_days1,scr_days2,candx_days,canc_free_days,cancyr"]
    rows += ["1,0,365,730,366,0,1", "2,10,370,.N,.N,2000,.N", "3,0,,,,0,0"]
    rows += [f"{pid},0,,,{'99,0,0' if pid % 2 else ',2000,'}" for pid in range(10, 16)]
    studies = [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2), (3, 0), (4, 0)]
    for seed, (pid, screen) in enumerate([*studies, *((pid, 0) for pid in range(10, 16))]):
        files = write_study(layout, pid, screen, chest((20, 16, 4), seed=seed))
        if (pid, screen) == (2, 1):
            files[1].unlink()
    write_study(layout, 1, 0, series="topogram", ImageType=["LOCALIZER"])
    Path("data/nlst_780_prsn.csv").write_text("\n".join(rows))

    data = loaded(Scans, "data", spacing=16, size=4)
    labels = data.records["split"].groupby("patient_id")["label"].agg(list)
    assert (labels["1"], labels["2"]) == (["negative", "positive"], ["negative"])
    verdicts = data.records["series"]["verdict"]
    reasons = ["localiser", "after the diagnosis", "slice is missing", "no scr_days2"]
    reasons += ["no candx_days", "has no row"]
    assert [verdicts.str.contains(reason).sum() for reason in reasons] == [1] * 6
    assert (verdicts == "chosen").sum() == 9 == len(verdicts) - 6
    later = loaded(Scans, "data", spacing=16, size=4, horizon=2).records["split"]
    assert later["label"][later["patient_id"] == "1"].tolist() == ["positive"] * 2


def test_a_table_is_nlsts_only_if_it_names_no_files_and_its_days_must_be_whole():
    keys = {"labels": "edited.csv", "spacing": 16, "size": 8}
    own = pd.read_csv("small/scans/labels.csv").assign(candx_days=9)
    own.to_csv("edited.csv", index=False)
    assert len(loaded(Scans, "small/scans", **keys).records["split"]) == len(own)
    header = "pid;scr_days0;scr_days1;scr_days2;candx_days;canc_free_days;cancyr"
    Path("edited.csv").write_text(f"{header}\n1;0;365;730;1.234;1.200;3")
    with pytest.raises(OcnodeError, match=r"'candx_days', row 2: 1.234 is not a whole number"):
        loaded(Scans, "small/scans", **keys)


def test_the_public_nlst_table_is_understood(shared):
    table = shared("data/nlst_tables/nlst_780_prsn_idc_20210527_sample.csv")
    for pid, screen in (100001, 0), (100001, 2), (100158, 0), (100158, 1), (100158, 2):
        write_study("tcia", pid, screen)
    write_study("tcia", 100002, 0, StudyDate="20000102")
    cohort = nlst_cohort(read_table(table), table, Path("data"), 1.0)
    assert [case.label for case in cohort.cases] == [0, 0, 0, 1]  # diagnosed on day 795
    assert [why.split()[-2] for why in cohort.excluded.values()] == ["for", "screening"]


def test_idx_files_keep_their_test_part_and_a_truncated_one_is_named():
    images = write_idx("idx/raw")
    data = loaded(MNIST, "idx")
    assert [data.size(split) for split in ("train", "val", "test")] == [20, 10, 10]
    batch = data.fetch("test", torch.arange(10), slice(None), 0)
    torch.testing.assert_close(batch.inputs[:, 0], torch.from_numpy(images) / 255)
    os.truncate("idx/raw/t10k-images-idx3-ubyte.gz", 200)
    with pytest.raises(OcnodeError, match=r"t10k-images-idx3-ubyte.gz is truncated"):
        loaded(MNIST, "idx")


def test_the_real_mnist_is_whole(shared):
    data = loaded(MNIST, shared("data/mnist"), fractions=(0.05, 0.1))
    assert data.size("train") + data.size("val") == 60_000 == 6 * data.size("test")
    assert data.splits["test"].labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_both_versions_of_cifar_agree_and_a_pickle_may_hold_only_arrays():
    Path("python").mkdir()
    for name, (labels, pixels) in write_cifar("binary").items():
        batch = {b"data": pixels, b"labels": labels.tolist()}
        Path("python", name).write_bytes(pickle.dumps(batch, protocol=2))
    binary, python = (loaded(CIFAR10, name).splits["test"] for name in ("binary", "python"))
    assert binary.inputs[3, 1, 2, 5] == pixels[3, 1024 + 2 * 32 + 5]
    assert np.array_equal(binary.inputs, python.inputs)
    assert np.array_equal(binary.labels, python.labels)
    Path("python/test_batch").write_bytes(pickle.dumps(Path()))
    with pytest.raises(OcnodeError, match=r"test_batch.*names pathlib"):
        loaded(CIFAR10, "python")


def test_a_picture_is_read_as_it_is_displayed():
    pixels = patterns([0, 1], 6)[0]
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save("turned.png", exif=turned)
    Image.fromarray(pixels.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(pixels).convert("P").save("palette.gif")
    Image.fromarray(np.dstack([0 * pixels, 255 - pixels])).save("ink.png")
    for name in "turned.png", "deep.png", "palette.gif", "ink.png":
        assert np.array_equal(read_picture(Path(name), (6, 6), 1)[0], pixels.astype(int) * 257)


def test_copies_of_a_picture_never_reach_evaluation_from_training(caplog):
    shutil.copytree("small/pictures", "set/train")
    for name in "ash/00.png", "elm/07.png":
        Path("set/test", name).parent.mkdir(parents=True)
        shutil.copy(Path("set/train", name), Path("set/test", name))
    data = loaded(ImageFolder, "set", size=8)
    assert data.description == {"classes": ["ash", "elm", "oak"], "shape": [1, 8, 8]}
    assert (data.size("test"), data.size("train") + data.size("val")) == (2, 19)
    assert "leak into evaluation: 'train/ash/00.png', 'train/elm/07.png'" in caplog.text


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("loose.png", "'loose.png' have no label"),
        ("ash/cut.png", "cut.png could not be read"),
        ("test/a.png", "beside 'test'"),
    ],
)
def test_a_stray_or_broken_picture_is_named(name, fault):
    shutil.copytree("small/pictures", "set")
    Path("set", name).parent.mkdir(exist_ok=True)
    Path("set", name).write_bytes(Path("set/ash/00.png").read_bytes()[:90])
    with pytest.raises(OcnodeError, match=fault):
        loaded(ImageFolder, "set")


@pytest.mark.parametrize("size", [(6, 6), (6, 6, 4)])
def test_augmentation_shifts_mirrors_and_turns_along_the_axes_that_it_names(size):
    images, noise = torch.rand(1, 2, *size), -torch.ones(1, 2 + 2 * len(size))
    torch.testing.assert_close(Augmentation(mirror=[1])(images, noise, 0), images.flip(3))
    torch.testing.assert_close(Augmentation(rotate=90)(images, noise, 0), images.rot90(1, (2, 3)))
    noise[0, 4:] = 0
    shifted = Augmentation(shift=2)(images, noise, -7)
    torch.testing.assert_close(shifted[:, :, 2:], images[:, :, :-2])
    assert (shifted[:, :, :2] + 7).abs().max() < 1e-5
