"""Reading CT: geometry, faults, the choice of series, the cache and the cubes."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
import torch
from pictures import chest, write_frames, write_nifti, write_series

from ocnode.datamodules.augmentation import Augmentation
from ocnode.datamodules.ct.cache import Cache, load_prepared
from ocnode.datamodules.ct.lungs import cube_corners, mask_points
from ocnode.datamodules.ct.preparation import Preparation
from ocnode.datamodules.ct.report import _picture
from ocnode.datamodules.ct.scans import Scans
from ocnode.datamodules.ct.sources import Source, find_sources
from ocnode.datamodules.ct.volumes import FLIP
from ocnode.errors import OcnodeError

SPACING, ORIGIN = (0.6, 0.8, 2.5), (-10.0, 20.0, -100.0)
LPS = np.vstack([np.column_stack([np.diag(SPACING), ORIGIN]), [0, 0, 0, 1]])
SLAB = "data/chest_ct_dicom/LIDC-IDRI-0001"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def voxels():
    return np.random.default_rng(0).integers(-500, 200, (7, 6, 5), np.int16) * 2


def read(path):
    (source,) = find_sources(Path(path))
    return source.read()[0]


def prepared(path, spacing=1.0, size=2, region="all"):
    return Preparation(spacing, size, region)(read(path), Path(path))


def lps(scan, index):
    return (FLIP @ np.asarray(scan.affine) @ [*index, 1])[:3]


def write_metaimage(path, voxels):
    image = SimpleITK.GetImageFromArray(voxels.T)
    image.SetSpacing(SPACING)
    image.SetOrigin(ORIGIN)
    SimpleITK.WriteImage(image, path)


def test_every_format_and_order_of_storage_gives_the_same_voxels_in_the_same_place(voxels):
    voxels[5, 1, 3] = 3000
    write_series("plain/ct", voxels, SPACING, ORIGIN)
    write_series(
        "feet/ct", voxels[::-1, :, ::-1], SPACING, (LPS @ [6, 0, 4, 1])[:3], (-1, 0, 0, 0, 1, 0)
    )
    write_series(
        "prone/ct", voxels[::-1, ::-1], SPACING, (LPS @ [6, 5, 0, 1])[:3], (-1, 0, 0, 0, -1, 0)
    )
    coronal = voxels[:, :, ::-1].transpose(0, 2, 1)
    write_series(
        "coronal/ct", coronal, (0.6, 2.5, 0.8), (LPS @ [0, 0, 4, 1])[:3], (1, 0, 0, 0, 0, -1)
    )
    write_nifti("lps.nii.gz", voxels, affine=FLIP @ LPS)
    nibabel.save(nibabel.as_closest_canonical(nibabel.load("lps.nii.gz")), "ras.nii")
    metres = nibabel.Nifti1Image(voxels, np.diag([1e-3] * 3 + [1]) @ FLIP @ LPS)
    metres.header.set_xyzt_units("meter")
    nibabel.save(metres, "metres.nii")
    for name in "scan.mhd", "scan.mha":
        write_metaimage(name, voxels)

    assert np.array_equal(read("plain").voxels, voxels)
    expected = prepared("plain", 0.2)
    marker = np.unravel_index(int(expected.voxels.argmax()), expected.voxels.shape)
    assert lps(expected, marker) == pytest.approx((LPS @ [5, 1, 3, 1])[:3], abs=0.11)
    for source in find_sources(Path()):
        found = prepared(source.path, 0.2)
        torch.testing.assert_close(found.voxels, expected.voxels, atol=1, rtol=0)
        torch.testing.assert_close(found.affine, expected.affine, atol=1e-4, rtol=0)
    assert len(find_sources(Path())) == 9


def test_a_cube_of_30_mm_stays_one():
    voxels = np.full((70, 50, 20), -1000, np.int16)
    voxels[10:60, 6:44, 4:16] = 0
    write_series("scan", voxels, SPACING)
    inside = (prepared("scan").voxels > -500).nonzero()
    assert (inside.amax(0) - inside.amin(0) + 1).tolist() == pytest.approx([30, 30, 30], abs=1)


@pytest.mark.parametrize("kind", ["oblique", "tilted gantry"])
def test_slanted_slices_keep_their_true_geometry(kind):
    voxels = np.full((9, 9, 9), -1000, np.int16)
    voxels[2, 5, 6] = 2000
    if kind == "oblique":
        write_series("scan", voxels, (2, 2, 2), axes=(0.8, 0.6, 0, -0.6, 0.8, 0))
    else:
        write_series("scan", voxels, (2, 2, 2), ImagePositionPatient=lambda k: [0, k / 2, 2 * k])
    scan = prepared("scan", 0.5)
    marker = np.unravel_index(int(scan.voxels.argmax()), scan.voxels.shape)
    expected = (-2.8, 10.4, 12) if kind == "oblique" else (4, 13, 12)
    assert lps(scan, marker) == pytest.approx(expected, abs=0.5)


def test_each_slice_has_its_own_slope_and_intercept(voxels):
    voxels[0, 0] = 0
    tags = {"RescaleSlope": lambda k: 1 + k % 2, "RescaleIntercept": lambda k: -1026 + 2 * k}
    files = write_series("scan", voxels, **tags)
    assert pydicom.dcmread(files[1]).pixel_array[0, 0] == 512
    assert np.array_equal(read("scan").voxels, voxels)


def test_each_frame_has_its_own_place_slope_and_intercept(voxels):
    tags = {"RescaleSlope": lambda k: 1 + k % 2, "RescaleIntercept": lambda k: -1026 + 2 * k}
    file = write_frames("scan", voxels, SPACING, ORIGIN, **tags)
    for path in "scan", file:
        assert np.array_equal(read(path).voxels, voxels)
        np.testing.assert_allclose(read(path).affine, FLIP @ LPS)

    dataset = pydicom.dcmread(file)
    frames = dataset.PerFrameFunctionalGroupsSequence
    frames[1].PlanePositionSequence = frames[0].PlanePositionSequence
    dataset.save_as(file)
    with pytest.raises(OcnodeError, match=r"\(frame 1\) and .*\(frame 2\) lie at the same"):
        read("scan")
    del frames[3].PlanePositionSequence
    dataset.save_as(file)
    with pytest.raises(OcnodeError, match=r"dcm \(frame 4\) has no usable ImagePositionPatient"):
        read("scan")
    del dataset.PerFrameFunctionalGroupsSequence
    dataset.save_as(file)
    with pytest.raises(OcnodeError, match=r"has 5 frames, and its PerFrame\w+ places 0"):
        read("scan")


@pytest.mark.parametrize("as_frames", [False, True])
@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000", "RLE"])
def test_compressed_slices_are_read_and_their_truncation_is_noticed(voxels, compressor, as_frames):
    voxels = np.tile(voxels, (5, 6, 1))  # JPEG 2000 needs room for its wavelets
    tags = {"RescaleIntercept": lambda k: -800 - k}  # some stored values are negative
    files = (
        [write_frames("scan", voxels, **tags)]
        if as_frames
        else write_series("scan", voxels, **tags)
    )
    for file in files:
        dataset = pydicom.dcmread(file)
        if compressor == "RLE":
            dataset.compress(pydicom.uid.RLELossless)
        else:
            frames = []
            for pixels in pydicom.pixels.iter_pixels(file):
                image = SimpleITK.GetImageFromArray(pixels)
                SimpleITK.WriteImage(image, "one.dcm", useCompression=True, compressor=compressor)
                packed = pydicom.dcmread("one.dcm")
                frames.append(pydicom.encaps.get_frame(packed.PixelData, 0, number_of_frames=1))
            dataset["PixelData"] = packed["PixelData"]
            dataset.PixelData = pydicom.encaps.encapsulate(frames)
            dataset.PhotometricInterpretation = "MONOCHROME1"  # which is only for display
            dataset.file_meta.TransferSyntaxUID = packed.file_meta.TransferSyntaxUID
        assert dataset.file_meta.TransferSyntaxUID.is_compressed
        dataset.save_as(file)
    assert np.array_equal(read("scan").voxels, voxels)
    os.truncate(file, file.stat().st_size - 300)
    with pytest.raises(OcnodeError, match=f"{file.name} is truncated"):
        read("scan")


@pytest.mark.parametrize(
    "tag",
    ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleIntercept"],
)
def test_a_missing_tag_is_named_with_its_file(voxels, tag):
    file = write_series("scan", voxels)[3]
    dataset = pydicom.dcmread(file)
    delattr(dataset, tag)
    dataset.save_as(file)
    with pytest.raises(OcnodeError, match=f"{file.name} has no usable {tag}"):
        read("scan")


@pytest.mark.parametrize(
    ("tags", "fault"),
    [
        ({"ImageType": lambda k: ["ORIGINAL", "LOCALIZER" if k == 2 else "AXIAL"]}, "localiser"),
        ({"Modality": "MR"}, "Modality MR, not CT"),
        ({"PixelSpacing": lambda k: [1, 1 + (k == 2)]}, "another PixelSpacing"),
        ({"ImagePositionPatient": lambda k: [0, 0, min(k, 3)]}, "at the same position"),
        ({"ImagePositionPatient": lambda k: [0, 0, k + 0.3 * (k == 2)]}, "unevenly spaced"),
    ],
)
def test_what_is_not_one_volume_is_named(voxels, tags, fault):
    write_series("scan", voxels, **tags)
    with pytest.raises(OcnodeError, match=fault):
        read("scan")


def test_a_missing_slice_is_named_and_rounding_is_not(voxels):
    positions = {"ImagePositionPatient": lambda k: [0, 0, 2.5 * k + 0.001 * (k % 2)]}
    files = write_series("scan", voxels, SeriesInstanceUID="1.2.3", **positions)
    assert read("scan").affine[2, 2] == 2.5
    files[2].unlink()
    with pytest.raises(OcnodeError, match=r"series 1.2.3: a slice is missing.* 5 mm.*2.501 mm"):
        read("scan")


def test_two_series_in_a_folder_are_named(voxels):
    write_series("scan", voxels, SeriesInstanceUID="1.2.3")
    write_series("scan", voxels, origin=(0, 0, 5), SeriesInstanceUID="1.2.4")
    with pytest.raises(OcnodeError, match=r"2 series, '1.2.3', '1.2.4'"):
        read("scan")


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.7, 0.98])
def test_a_truncated_file_of_any_format_is_named(voxels, share):
    write_nifti("a.nii", voxels)
    write_nifti("b.nii.gz", voxels)
    write_metaimage("c.mhd", voxels)
    slice_ = write_series("d", voxels)[0]
    for name, file in {
        "a.nii": "a.nii",
        "b.nii.gz": "b.nii.gz",
        "c.mhd": "c.raw",
        "d": slice_,
    }.items():
        os.truncate(file, int(share * Path(file).stat().st_size))
        with pytest.raises(OcnodeError, match=f"(?s){Path(file).stem}.*truncated"):
            read(name)


def test_volumes_without_geometry_or_hounsfield_units_are_refused(voxels):
    nibabel.save(nibabel.Nifti1Image(voxels, None), "lost.nii")
    write_metaimage("lost.mhd", voxels)
    Path("lost.mhd").write_text(Path("lost.mhd").read_text().replace("Offset", "Comment"))
    write_nifti("scaled.nii", voxels / 1000)
    write_nifti("movie.nii", np.stack([voxels, voxels], -1))
    write_nifti("metre.nii", voxels, (1000, 1000, 1000))
    write_nifti("nan.nii", np.where(voxels > 0, np.nan, voxels))
    faults = {"lost.nii": "sform_code", "lost.mhd": "no Offset", "scaled.nii": "Hounsfield"}
    faults |= {"movie.nii": "not one 3-D", "metre.nii": "too much", "nan.nii": "not finite"}
    for name, fault in faults.items():
        with pytest.raises(OcnodeError, match=f"{name}.*{fault}"):
            prepared(name)


def test_a_whole_scan_is_not_taken_for_a_crop_nor_air_for_lungs():
    write_nifti("chest.nii", chest(), (16, 16, 16))
    with pytest.raises(OcnodeError, match="not a crop"):
        prepared("chest.nii", 4, 8, "centre")
    write_nifti("air.nii", np.full((9, 9, 9), -1000, np.int16), (16, 16, 16))
    with pytest.raises(OcnodeError, match="No lungs"):
        prepared("air.nii", 16, 4, "lungs")


def test_a_rule_picks_a_studys_series_and_lists_the_others():
    def add(name, slices, gap, number, **tags):
        voxels = np.full((4, 4, slices), -number * 100, np.int16)
        return write_series(f"study/{name}", voxels, (1, 1, gap), SeriesNumber=number, **tags)

    add("a-scout", 2, 1, 1, ImageType=["LOCALIZER"])
    add("b-thick", 4, 5, 2)
    add("c-close-up", 12, 0.5, 3)
    add("d-coronal", 20, 1, 4, axes=(1, 0, 0, 0, 0, -1))
    add("e-thin", 8, 2.5, 6)
    winner = add("f-thin", 8, 2.5, 5)
    (source,) = find_sources(Path("study"))
    for folders in source.folders, source.folders[::-1]:
        volume, files, verdicts = Source("study", source.path, folders).read()
        assert (volume.voxels == -500).all()
        assert files == winner
    said = {folder.name: verdict for folder, verdict in verdicts.items()}
    assert said.pop("f-thin") == "chosen"
    assert "localiser" in said.pop("a-scout")
    assert list(said.values()) == ["Passed over for f-thin."] * 4
    os.truncate(winner[3], winner[3].stat().st_size - 8)
    volume, _, verdicts = source.read()
    assert (volume.voxels == -600).all()
    assert "truncated" in verdicts[winner[3].parent]


def test_patients_who_share_a_studys_uid_stay_apart_and_other_formats_are_named(voxels, caplog):
    for patient in "A", "B":
        write_series(f"all/{patient}", voxels, PatientID=patient, StudyInstanceUID="1.2.3")
    for name in "C.nrrd", "LICENSE", "metadata.csv":
        Path("all", name).touch()
    assert [source.patient for source in find_sources(Path("all"))] == ["A", "B"]
    assert "not DICOM, NIfTI or MetaImage: 'C.nrrd'." in caplog.text


def test_the_cache_notices_changed_files_and_settings_and_mends_itself(voxels, monkeypatch):
    write_metaimage("scan.mhd", voxels)
    reads, original = [], Source.read
    monkeypatch.setattr(Source, "read", lambda source: reads.append(1) or original(source))

    def fill(spacing=1.0):
        cache = Cache(Path("cache"), Preparation(spacing, 4, "centre"))
        return cache.fill(find_sources(Path("scan.mhd")))[0]

    first = fill()
    assert (fill(), len(reads)) == (first, 1)
    assert fill(2.0).file != first.file
    os.truncate(first.file, 100)
    assert (fill(), len(reads)) == (first, 3)
    before = Path("scan.raw").stat()
    np.full_like(voxels, -700).tofile("scan.raw")
    os.utime("scan.raw", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fill().digest != first.digest
    assert (load_prepared(fill().file).voxels == -700).all()


def test_cubes_cover_the_lungs_and_a_nodule_on_the_pleura_but_not_the_table():
    voxels = chest((80, 64, 20))
    lungs = np.argwhere(abs(voxels + 850) < 50)
    voxels[66:72, 30:34, 8:12] = 40
    write_nifti("chest.nii", voxels, (4, 4, 4))
    scan = prepared("chest.nii", 4, 8, "lungs")
    points = {tuple(point) for point in scan.points.tolist()}
    assert {tuple(point) for point in lungs.tolist() if point[0] < 66} <= points
    assert (67, 32, 10) in points
    assert scan.points[:, 1].min() > 12
    for offset in 0, torch.tensor([3, -2, 1]):
        corners = cube_corners(scan.points, scan.voxels.shape, 8, 4, offset)
        assert (corners >= 0).all() and (corners + 8 <= torch.tensor(voxels.shape)).all()
        inside = (torch.from_numpy(lungs[::37, None]) - corners - 3.5).abs().amax(2) < 4
        assert inside.any(1).all() and inside.sum(1).median() == 8
    assert len(corners) < len(lungs) / 4**3 * 3


def test_lungs_that_run_past_either_end_are_noticed_and_a_stomach_is_not_one():
    voxels = chest((40, 32, 30))
    voxels[:, 6:26, :8] = voxels[:, 6:26, 24:] = 40
    voxels[8:16, 12:20, :4] = -1000
    for planes, is_cut in (slice(None), False), (slice(9, None), True), (slice(22), True):
        padded = np.pad(voxels[..., planes], [(0, 0), (0, 0), (3, 3)], constant_values=-1000)
        assert mask_points(torch.from_numpy(padded), 8, True, Path())[1] is is_cut


def test_a_mirrored_scan_has_the_mirrored_cubes(miniatures):
    augment = Augmentation(mirror=[0, 2])
    data = Scans(path=miniatures / "scans", cache="cache", spacing=16, size=4, augment=augment)
    data.load()
    file = data.splits["train"].inputs[0]
    assert torch.equal(
        data.scan(file, -torch.ones(8)).cubes(4), data.scan(file).cubes(4).flip(2, 4)
    )


def test_the_picture_shows_a_nodule_that_is_off_its_cubes_middle_slice():
    write_nifti("chest.nii", chest(nodule=(14, 8, 1)), (16, 16, 16))
    table = pd.DataFrame(dict.fromkeys(("probability", "x_mm", "y_mm", "z_mm"), (0,)))
    (axes,) = _picture(prepared("chest.nii", 16, 8), torch.tensor([[10, 5, 0]]), 8, table).axes
    (inset,) = axes.child_axes
    assert axes.images[0].get_array().max() < 600 == inset.images[0].get_array()[3, 4]


def test_the_lidc_slab_equals_its_crop_and_holds_the_nodule_where_it_is_annotated(shared):
    slab, crop = (
        read(shared(SLAB)),
        read(shared("data/lidc_nodules/image/LIDC-IDRI-0001_R_1.nii.gz")),
    )
    corner = (292, 334, 2)
    region = tuple(slice(at, at + n) for at, n in zip(corner, crop.voxels.shape, strict=True))
    assert np.array_equal(slab.voxels[region], crop.voxels)
    assert lps(slab, corner) == pytest.approx(lps(crop, (0, 0, 0)), abs=1e-3)

    table = pd.read_csv(shared("data/luna16_tables/annotations.csv"))
    (uid,) = {folder.name for folder in find_sources(shared(SLAB))[0].folders}
    (annotated,) = table[table["seriesuid"] == uid].filter(like="coord").to_numpy()
    scan = Preparation(1.25, 32, "lungs")(slab, Path(SLAB))
    index = np.linalg.solve(FLIP @ scan.affine.numpy(), [*annotated, 1])[:3]
    solid = (scan.voxels > -300).nonzero().numpy()
    near = solid[np.linalg.norm(solid - index, axis=1) < 14 / 1.25]
    assert scan.is_cut
    assert len(near) * 1.25**3 > 4000
    assert np.linalg.norm(lps(scan, near.mean(0)) - annotated) < 2.5
    corners = cube_corners(scan.points, scan.voxels.shape, 32, 16).numpy()
    assert abs(corners + 15.5 - index).max(1).min() <= 8


def test_a_real_chest_is_read_as_itk_reads_it_and_has_lungs_of_a_human_size(shared):
    (source,) = find_sources(shared("data/chest_ct_dicom/manifest-1675442780019"))
    volume = source.read()[0]
    image = SimpleITK.ReadImage(
        SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(source.path))
    )
    assert np.array_equal(volume.voxels.T, SimpleITK.GetArrayFromImage(image))
    last = [n - 1 for n in image.GetSize()]
    assert lps(volume, last) == pytest.approx(image.TransformIndexToPhysicalPoint(last), abs=1e-3)
    scan = Preparation(4, 8, "lungs")(volume, source.path)
    aerated = scan.voxels[tuple(scan.points.long().T)] < -400
    assert 2.5 < aerated.sum() * 4**3 / 1e6 < 7
    assert not scan.is_cut
    for shorter in scan.voxels[..., 10:], scan.voxels[..., :-13]:
        assert mask_points(shorter, 4, True, source.path)[1]
