"""Fetches and unpacks the archive of the MAF paper's data, Zenodo record 1161203."""

import hashlib
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ocnode.errors import OcnodeError, notify
from ocnode.files import replacing

ARCHIVE = "data.tar.gz"
URL = f"https://zenodo.org/record/1161203/files/{ARCHIVE}"
MD5 = "9b9c9b0375315ad270eba4ce80c093ab"
RETRIES = 2


def unpacked(names: Sequence[str], folder: Path, may_download: bool) -> list[Path]:
    """The archive's files of these names, such as power/data.npy, in `folder` or `folder`/data."""
    for root in (folder, folder / "data"):
        files = [root / name for name in names]
        if all(file.is_file() for file in files):
            return files
    archive = folder / ARCHIVE
    if not (may_download or archive.is_file()):
        raise OcnodeError(
            f"{folder} holds neither {' and '.join(names)} nor {ARCHIVE}. Save {URL} as {archive}, "
            "or leave out data.path to have it downloaded."
        )
    with FileLock(folder / ".lock"):  # ranks, and the jobs of a sweep, may ask at once
        if not all(file.is_file() for file in files):
            if not archive.is_file():
                _download(archive)
            _verify(archive)
            _extract(archive, {f"data/{name}" for name in names})
    return files


def _download(archive: Path) -> None:
    import gdown

    try:
        gdown.download(
            URL, str(archive), resume=True, retries=RETRIES, timeout=30, use_cookies=False
        )
    except (gdown.DownloadError, OSError) as error:
        raise OcnodeError(
            f"The download failed. Repeat the command to resume it, or fetch {URL} elsewhere and "
            f"save it as {archive}. The cause: {error}"
        ) from error


def _verify(archive: Path) -> None:
    with archive.open("rb") as stream:
        found = hashlib.file_digest(stream, "md5").hexdigest()
    if found != MD5:
        raise OcnodeError(
            f"{archive} is damaged or is another file: its MD5 is {found}, not {MD5}. "
            f"Delete it, and repeat the command or fetch {URL} anew."
        )


def _extract(archive: Path, missing: set[str]) -> None:
    """Only the contents of the members asked for are copied, so no name or link leads outside."""
    notify(f"Unpacking {' and '.join(sorted(missing))} from {archive}.")
    with tarfile.open(archive, "r:gz") as members:
        for member in members:
            if member.name in missing and member.isfile():
                with replacing(archive.parent / member.name) as draft, draft.open("wb") as copy:
                    shutil.copyfileobj(members.extractfile(member), copy)  # type: ignore[arg-type]
                missing = missing - {member.name}
                if not missing:
                    return
    raise OcnodeError(f"{archive} lacks {' and '.join(sorted(missing))}.")
