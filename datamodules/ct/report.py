"""Where in a scan the model's suspicion lies: a table, a picture and a heat map."""

import gzip
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import ndimage
from torch import Tensor

from ocnode.datamodules.ct.preparation import Prepared
from ocnode.datamodules.ct.volumes import FLIP
from ocnode.files import replacing, write_file
from ocnode.tables import write_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SHOWN = 6
LUNG_WINDOW = (-1350, 150)
LEVELS = 2**16 - 1


def write_report(
    folder: Path, scan: Prepared, corners: Tensor, size: int, probabilities: Tensor
) -> None:
    """Write cubes.csv, cubes.png and heatmap.nii.gz, given the cubes' first voxels (k, 3)."""
    order = probabilities.argsort(descending=True, stable=True)
    corners = corners[order]
    table = pd.DataFrame(
        {"rank": range(1, len(order) + 1), "probability": probabilities[order].numpy()}
    )
    table[["x_mm", "y_mm", "z_mm"]] = centres(scan, corners, size)
    table["edge_mm"] = size * float(scan.affine[0, 0])
    write_table(table, folder / "cubes.csv")
    with replacing(folder / "cubes.png") as draft:
        _picture(scan, corners, size, table).savefig(draft)
    heat = _heat_map(scan, corners, size, table["probability"])
    write_file(folder / "heatmap.nii.gz", gzip.compress(heat, compresslevel=1))


def centres(scan: Prepared, corners: Tensor, size: int) -> np.ndarray:
    """The cubes' centres, (k, 3), in DICOM's patient coordinates: LPS millimetres."""
    affine = FLIP @ scan.affine.numpy()
    return ((corners.numpy() + (size - 1) / 2) @ affine[:3, :3].T + affine[:3, 3]).round(2)


def _picture(scan: Prepared, corners: Tensor, size: int, table: pd.DataFrame) -> Figure:
    """The top cubes on their axial slices, less those that overlap a higher one."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    shown: list[int] = []
    for at, corner in enumerate(corners):
        if len(shown) < SHOWN and ((corners[shown] - corner).abs().amax(1) >= size).all():
            shown.append(at)
    figure = Figure(figsize=(12, 8.6), layout="constrained")
    figure.suptitle(
        "The top cubes, with their maximum projections. For research, not for diagnosis."
    )
    for place, at in enumerate(shown):
        (x, y, z), row = corners[at].tolist(), table.iloc[at]
        axes = figure.add_subplot(2, SHOWN // 2, place + 1)
        _show(axes, scan.voxels[:, :, z + size // 2])
        # A small nodule seldom lies in a cube's middle slice.
        cube = scan.voxels[x : x + size, y : y + size, z : z + size]
        _show(axes.inset_axes((0.75, 0.75, 0.25, 0.25)), cube.amax(2))
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), size, size, fill=False, color="tab:red"))
        for side, across in (("R", 0.02), ("L", 0.95)):
            axes.text(across, 0.5, side, color="yellow", transform=axes.transAxes)
        axes.set_title(
            f"Rank {at + 1}: probability {row['probability']:.3g}\n"
            f"LPS ({row['x_mm']:.0f}, {row['y_mm']:.0f}, {row['z_mm']:.0f}) mm"
        )
    return figure


def _show(axes: Axes, plane: Tensor) -> None:
    axes.imshow(plane.T.numpy(), "gray", vmin=LUNG_WINDOW[0], vmax=LUNG_WINDOW[1], origin="lower")
    axes.invert_xaxis()  # as radiologists look, from the feet
    axes.set_axis_off()


def _heat_map(scan: Prepared, corners: Tensor, size: int, probabilities: pd.Series) -> bytes:
    """NIfTI of the mean probability of the cubes that hold each voxel, on the scan's own grid."""
    import nibabel

    total, count = np.zeros((2, *scan.voxels.shape), np.float32)
    for corner, probability in zip(corners.tolist(), probabilities, strict=True):
        cube = tuple(slice(start, start + size) for start in corner)
        total[cube] += probability
        count[cube] += 1
    levels = (LEVELS * total / count.clip(min=1)).round().astype(np.uint16)
    affine = scan.stored_affine.numpy()
    to_prepared = np.linalg.solve(scan.affine.numpy(), affine)
    shape = tuple(scan.stored_shape.tolist())
    levels = ndimage.affine_transform(levels, to_prepared, 0, shape, order=0, mode="nearest")

    image = nibabel.Nifti1Image(levels, affine)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(1 / LEVELS, 0)
    return image.to_bytes()
