"""Input past a limit, hostile names, and prediction in bounded memory."""

import gzip
import os
import pickle
import shutil
import tracemalloc
import warnings
from codecs import encode
from io import BytesIO
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
import torch
from pictures import chest, write_cifar, write_images, write_nifti, write_series
from PIL import Image
from runs import IMAGES

from ocnode import load
from ocnode.classification import Classifier
from ocnode.classification.figures import confusion, gallery
from ocnode.datamodules.ct.nodules import Nodules
from ocnode.datamodules.ct.preparation import Preparation
from ocnode.datamodules.ct.scans import Scans
from ocnode.datamodules.ct.slices import read_header
from ocnode.datamodules.ct.volumes import Volume, read_volume
from ocnode.datamodules.image_archives import CIFAR10, MNIST
from ocnode.datamodules.images import ImageFolder
from ocnode.datamodules.maf import BSDS300, Miniboone
from ocnode.datamodules.patches import Patches
from ocnode.datamodules.pickles import ArraysOnly
from ocnode.datamodules.pictures import read_picture
from ocnode.errors import OcnodeError
from ocnode.flows.figures import _marginals, _pairs
from ocnode.tables import write_table

pytestmark = pytest.mark.usefixtures("workplace")

NAMES = ["$x_1$", r"$\frac$", "_a", "a/b", "long" * 60]
LATIN = os.fsdecode(b"caf\xe9")


def peak_bytes(work):
    """Those that NumPy and Python allocate."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_figures():
    labels, rows = torch.arange(len(NAMES)), np.random.default_rng(0).random((9, 3))
    figures = [confusion(NAMES, labels, labels), gallery(torch.rand(5, 1, 4, 4), NAMES)]
    for figure in *figures, *(draw(NAMES[:3], rows, rows) for draw in (_marginals, _pairs)):
        figure.draw_without_rendering()
    assert [text.get_text() for text in figures[0].axes[0].get_yticklabels()][:4] == NAMES[:4]


def test_names_of_classes_and_files_stay_text_in_tables(ocnode):
    write_images("set", ("=1+1", LATIN, "true"))
    Path("set", f"{LATIN}.txt").touch()
    ocnode("fit", *IMAGES, "data.path=set", "trainer.max_steps=1", "run_dir=run")
    assert load("run").classes == ["=1+1", r"caf\xe9", "true"]
    Path("set", f"{LATIN}.png").touch()
    ocnode("predict", "--run", "run", "data.path=set", "--out", "out.csv")
    table = pd.read_csv("out.csv").set_index("file")
    assert r"caf\xe9.png could not be read" in table["error"][r"caf\xe9.png"]
    assert table["probability_=1+1"]["'=1+1/00.png"] > 0


def test_scans_may_have_names_that_are_not_utf8():
    write_series("set/study/ct", chest(), (16, 16, 16))
    Path("set/study").rename(f"set/{LATIN}")
    write_nifti(f"set/{LATIN}.nii", chest(), (16, 16, 16))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(chest()), "scan.mha")
    Path("scan.mha").rename(f"set/{LATIN}.mha")
    data = Scans(path="set", spacing=16, size=4)
    data.description = data.geometry
    data.load_new("predict")
    assert data.splits["predict"].files.tolist() == [r"caf\xe9.nii", r"caf\xe9/ct"]
    assert "Rename it" in data.failures[r"caf\xe9.mha"]
    write_table(data.records["series"], "series.csv")


def test_a_large_picture_is_read_in_silence_and_a_bomb_is_refused(monkeypatch):
    file = Path("small/pictures/ash/00.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 40)
    with warnings.catch_warnings(action="error"):
        read_picture(file, (4, 4), 1)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20)
    with pytest.raises(OcnodeError, match=r"00\.png.*exceeds limit"):
        read_picture(file, (4, 4), 1)


def test_too_much_is_refused_before_any_is_read(monkeypatch):
    with pytest.raises(OcnodeError, match="from 1 to 4096"):
        ImageFolder(size=20_000)
    monkeypatch.setattr("ocnode.datamodules.pictures.MAX_BYTES", 100)
    monkeypatch.delattr(Image.Image, "convert")
    monkeypatch.delattr("ocnode.datamodules.ct.cache.Cache.fill")
    pictures = ImageFolder(path="small/pictures")
    for data in pictures, Nodules(path="small/crops"), Patches("small/photographs"):
        with pytest.raises(OcnodeError, match="GiB, and the limit is"):
            data.load()
    monkeypatch.setattr("ocnode.datamodules.images.MAX_CLASSES", 2)
    with pytest.raises(OcnodeError, match="3 folders"):
        pictures.load()


@pytest.mark.parametrize("shape", [(2**20, 64, 64), (2**30, 1, 1)])
def test_an_idx_header_past_the_limit_is_refused(shape):
    shutil.copytree("small/idx", "idx")
    header = np.array([0x803, *shape], ">u4").tobytes()
    Path("idx/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(header))
    with pytest.raises(OcnodeError, match="over the limit"):
        MNIST(path="idx").load()


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    "pixels",
    [Call(np.ndarray, (3072, 4096)), [[[0] * 3072] * 64] * 64],
    ids=["shape", "lists"],
)
def test_a_small_pickle_cannot_stand_for_a_large_array(pixels):
    write_cifar("cifar")
    Path("cifar/test_batch.bin").unlink()
    Path("cifar/test_batch").write_bytes(pickle.dumps({"data": pixels, "labels": [0]}))
    with pytest.raises(OcnodeError, match="not a CIFAR-10 batch"):
        CIFAR10(path="cifar").load()


def test_a_pickle_cannot_choose_a_codec_that_multiplies_its_bytes():
    assert ArraysOnly(BytesIO(pickle.dumps(Call(encode, "a", "utf-32")))).load() == b"a"


def test_a_benchmarks_header_is_not_taken_at_its_word():
    for name in "miniboone", "BSDS300":
        Path(name).mkdir()
    with Path(Miniboone.members[0]).open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**40, 43)}
        np.lib.format.write_array_header_1_0(file, header)
    with h5py.File(BSDS300.members[0], "w") as file:
        for key in "train", "validation", "test":
            file.create_dataset(key, (2**40, 63), "f4", chunks=(8, 63))
    for kind in Miniboone, BSDS300:
        with pytest.raises(OcnodeError, match="not the MAF archive's file"):
            kind(".").load()


def test_a_volumes_header_is_checked_before_its_voxels_are_read(monkeypatch):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    Path("huge.nii").write_bytes(header.binaryblock + bytes(4))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(chest()), "twice.mhd")
    text = Path("twice.mhd").read_text()
    Path("twice.mhd").write_text(
        text.replace("ElementType", "DimSize = 9999 9999 9999\nElementType")
    )
    write_nifti("complex.nii", chest().astype(np.complex64))
    write_nifti("rgb.nii", np.zeros((4, 4, 4), [(name, "u1") for name in "RGB"]))
    padded = nibabel.Nifti1Image(chest(), np.eye(4))
    padded.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"0" * 5000))
    padded.to_filename("padded.nii.gz")
    nibabel.Nifti2Image(chest(), np.eye(4)).to_filename("second.nii")
    for name in "padded.nii.gz", "second.nii":
        assert np.array_equal(read_volume(Path(name)).voxels, chest())
    monkeypatch.setattr("ocnode.datamodules.ct.volumes.MAX_HEADER_BYTES", 1000)
    faults = {"huge.nii": "the limit is", "twice.mhd": "the limit is", "padded.nii.gz": "extension"}
    for name, fault in (faults | dict.fromkeys(("complex.nii", "rgb.nii"), "colours")).items():
        with pytest.raises(OcnodeError, match=f"{name}.*{fault}"):
            read_volume(Path(name))


def test_a_thin_volume_is_not_padded_past_the_limit():
    needle = Volume(chest((2, 2, 2)), np.diag([0.1, 0.1, 1000, 1]))
    with pytest.raises(OcnodeError, match="too much"):
        Preparation(0.1, 256, "all")._check(needle, Path("needle.nii"))


def test_deflated_dicom_is_read_up_to_a_limit(monkeypatch):
    file = write_series("scan", np.zeros((200, 200, 2)))[0]
    dataset = pydicom.dcmread(file)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(file)
    monkeypatch.setattr("ocnode.datamodules.ct.slices.MAX_INFLATED", 90_000)
    assert read_header(file).Rows == 200
    monkeypatch.setattr("ocnode.datamodules.ct.slices.MAX_INFLATED", 70_000)
    with pytest.raises(OcnodeError, match="unpacks to over 70,000 bytes"):
        read_header(file)


def test_what_is_predicted_is_not_held_in_memory(monkeypatch):
    pictures = ImageFolder(path="small/pictures")
    pictures.description = {"shape": [3, 256, 256]}
    assert peak_bytes(lambda: pictures.load_new("predict")) < 21 * 3 * 256**2 * 2 / 2
    assert pictures.evaluation_batch_size == 21

    crops = Nodules(path="small/crops/image", spacing=16, size=8)
    crops.description = crops.geometry
    with monkeypatch.context() as patch:
        patch.delattr("ocnode.datamodules.ct.nodules.load_prepared")
        crops.load_new("predict")
    assert crops.fetch("predict", torch.arange(2), slice(None), 0).inputs.shape == (2, 1, 8, 8, 8)

    monkeypatch.setattr(Classifier, "block_size", 20)
    model, images = Classifier("ab", (1, 32, 32), widths=[2], steps=1), np.zeros((400, 32, 32))
    model.predict_proba(images[:1])
    assert peak_bytes(lambda: model.predict_proba(images)) < images.nbytes / 4


def test_a_folder_of_broken_pictures_names_the_first():
    Path("broken.png").touch()
    data = ImageFolder(path="broken.png")
    data.description = {"shape": [1, 8, 8]}
    with pytest.raises(OcnodeError, match=r"broken\.png could not be read"):
        data.load_new("predict")
