"""Finding a folder's files, and noticing when they change."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in order, through links and without what is hidden."""
    seen = set()

    def fail(error: OSError) -> None:
        raise error

    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(place).resolve()) in seen:  # a link back to where we have been
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_visible, folders))
        yield Path(place), sorted(filter(_is_visible, names))


def files_under(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return [folder / name for folder, names in walk(path) for name in names]


def name_within(root: Path, path: Path) -> str:
    """A file's name as the user's tables show it."""
    is_within = path != root and path.is_relative_to(root)
    return printable(path.relative_to(root).as_posix() if is_within else path.name)


def printable(text: str) -> str:
    """With the bytes of file names that are not UTF-8 spelt out, so that tables can hold it."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def content_digest(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("OCNODE_CACHE") or home / "ocnode").expanduser()


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "Thumbs.db", "desktop.ini")
