"""Constructed miniatures of each source of images and CT, in the real file formats."""

import gzip
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

AXIAL = (1, 0, 0, 0, 1, 0)
CT_STORAGE = "1.2.840.10008.5.1.4.1.1.2"


def patterns(labels, side, seed=0):
    """Noisy pictures of uint8, (n, side, side), with stripes whose direction tells the class."""
    rows, columns = np.indices((side, side))
    angles = np.asarray(labels)[:, None, None] * np.pi / (max(labels) + 1)
    stripes = np.sin(1.5 * (rows * np.cos(angles) + columns * np.sin(angles)))
    noise = np.random.default_rng(seed).uniform(-25, 25, stripes.shape)
    return (128 + 100 * stripes + noise).astype(np.uint8)


def write_images(folder, classes=("ash", "elm", "oak"), each=7, seed=0):
    labels = np.arange(len(classes)).repeat(each)
    for at, (label, image) in enumerate(zip(labels, patterns(labels, 8, seed), strict=True)):
        (home := Path(folder, classes[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(home / f"{at:02}.png")


def write_idx(folder):
    """Returns the test images."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed, (part, count) in enumerate({"train": 30, "t10k": 10}.items()):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = patterns(labels, 16, seed)
        for kind, array in ("images-idx3", images), ("labels-idx1", labels):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            Path(folder, f"{part}-{kind}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    return images


def write_cifar(folder):
    """The binary version. Returns the labels and pixels of each file."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    batches, rng = {}, np.random.default_rng(0)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        batches[name] = (
            np.arange(10, dtype=np.uint8),
            rng.integers(256, size=(10, 3072), dtype="u1"),
        )
        np.column_stack(batches[name]).tofile(Path(folder, f"{name}.bin"))
    return batches


def chest(shape=(20, 16, 8), nodule=None, seed=0):
    """Hounsfield units along R, A and S: a body with two lungs, a table, and perhaps a nodule."""
    x, y, _ = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij", sparse=True)
    plane = np.where((x / 0.95) ** 2 + (y / 0.75) ** 2 < 1, 40, -1000)
    plane[((abs(x) - 0.42) / 0.3) ** 2 + (y / 0.45) ** 2 < 1] = -850
    plane[:, 0] = -100
    voxels = plane.astype("i2") + np.random.default_rng(seed).integers(-20, 20, shape, "i2")
    if nodule is not None:
        voxels[tuple(slice(at - 1, at + 1) for at in nodule)] = 600
    return voxels


def write_nifti(path, voxels, spacing=(1, 1, 1), affine=None):
    import nibabel

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    affine = np.diag([*spacing, 1.0]) if affine is None else affine
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)


def write_series(folder, voxels, spacing=(1, 1, 1), origin=(0, 0, 0), axes=AXIAL, **tags):
    """DICOM of (columns, rows, slices), in LPS, with shuffled names. Returns the files by slice.

    A tag may be a function of the slice's number. One that is None is left out.
    """
    from pydicom.dataset import Dataset, FileMetaDataset
    from pydicom.uid import ExplicitVRLittleEndian, generate_uid

    Path(folder).mkdir(parents=True, exist_ok=True)
    normal, files = np.cross(axes[:3], axes[3:]), []
    series = tags.get("SeriesInstanceUID") or generate_uid(entropy_srcs=[str(folder)])
    for at, name in enumerate(np.random.default_rng(0).permutation(voxels.shape[2])):
        position = np.add(origin, at * spacing[2] * normal).round(4)
        values = {
            **{"SOPClassUID": CT_STORAGE, "SOPInstanceUID": generate_uid(), "Modality": "CT"},
            **{"StudyInstanceUID": generate_uid(entropy_srcs=[str(Path(folder).parent)])},
            **{"SeriesInstanceUID": series, "SeriesNumber": 2, "PatientID": "constructed"},
            **{"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "ImageOrientationPatient": [*axes]},
            **{"ImagePositionPatient": list(position), "PixelSpacing": [spacing[1], spacing[0]]},
            **{"RescaleSlope": 1, "RescaleIntercept": -1024},
            **{tag: value(at) if callable(value) else value for tag, value in tags.items()},
        }
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.update({tag: value for tag, value in values.items() if value is not None})
        stored = (voxels[:, :, at].T - (values["RescaleIntercept"] or 0)) / (
            values["RescaleSlope"] or 1
        )
        dataset.set_pixel_data(stored.astype(np.int16), "MONOCHROME2", 16)
        files.append(Path(folder, f"{series[-1]}-{name:03}.dcm"))
        dataset.save_as(files[-1], enforce_file_format=True)
    return files


def write_frames(folder, *arguments, **tags):
    """The same series as one file of enhanced CT, with its frames shuffled. Returns the file."""
    from pydicom import Dataset, dcmread

    def groups(source, **sequences):
        item = Dataset()
        for name, tags in sequences.items():
            setattr(item, name, [Dataset({source[tag].tag: source[tag] for tag in tags})])
        return item

    files = sorted(write_series(folder, *arguments, **tags))
    slices, whole = [dcmread(file) for file in files], dcmread(files[0])
    shared = {"PlaneOrientationSequence": ["ImageOrientationPatient"]}
    shared |= {"PixelMeasuresSequence": ["PixelSpacing"]}
    own = {"PlanePositionSequence": ["ImagePositionPatient"]}
    own |= {"PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"]}
    whole.SOPClassUID = whole.file_meta.MediaStorageSOPClassUID = f"{CT_STORAGE}.1"
    whole.SharedFunctionalGroupsSequence = [groups(whole, **shared)]
    whole.PerFrameFunctionalGroupsSequence = [groups(one, **own) for one in slices]
    for tag in chain(*shared.values(), *own.values()):
        del whole[tag]
    whole.set_pixel_data(np.stack([one.pixel_array for one in slices]), "MONOCHROME2", 16)
    for file in files:
        file.unlink()
    whole.save_as(files[0])
    return files[0]


def write_crops(folder, patients=12, seed=0):
    """Two cubes of a chest for each patient. Every fourth holds a nodule."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(2 * patients):
        label, (x, y) = int(number % 4 == 0), rng.integers([13, 9])
        nodule = np.add(rng.integers(2, 7, 3), [x, y, 0]) if label else None
        voxels = chest(nodule=nodule, seed=rng)[x : x + 8, y : y + 8]
        write_nifti(Path(folder, "image", f"{number:02}.nii"), voxels, (16, 16, 16))
        rows.append((f"{number:02}.nii", f"Patient{seed}-{number // 2:02}", label))
    table = pd.DataFrame(rows, columns=["file", "patient_id", "label"])
    table.to_csv(Path(folder, "labels.csv"), index=False)
    return table


def write_scans(folder, patients=8):
    """NIfTI chests with voxels of 16 mm, of which every other has a nodule."""
    rows = [(f"{n}.nii", f"Patient{n}", n % 2) for n in range(patients)]
    for seed, (file, _, label) in enumerate(rows):
        voxels = chest(nodule=(14, 8, 4) if label else None, seed=seed)
        write_nifti(Path(folder, file), voxels, (16, 16, 16))
    table = pd.DataFrame(rows, columns=["file", "patient_id", "label"])
    table.to_csv(Path(folder, "labels.csv"), index=False)


WRITERS = {
    "pictures": write_images,
    "idx": write_idx,
    "cifar": write_cifar,
    "crops": write_crops,
    "scans": write_scans,
}
