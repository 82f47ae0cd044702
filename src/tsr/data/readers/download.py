"""Fetching a data set's official archives, once."""

import hashlib
import logging
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import requests
from filelock import FileLock

from tsr.errors import InputError
from tsr.files import atomic_write
from tsr.progress import Bar

log = logging.getLogger(__name__)


class Archive(NamedTuple):
    name: str
    size: int
    md5: str | None = None
    holds: str | None = None  # a file in it, for an archive whose checksum is not published


URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
ARCHIVES = (
    Archive("GTSRB_Final_Test_GT.zip", 99_620, "fe31e9c9270bbcd7b84b7f21a9d9d9e5"),
    Archive("GTSRB_Final_Test_Images.zip", 88_978_620, "c7e4e6327067d32654124b0fe9e82185"),
    Archive("GTSRB_Final_Training_Images.zip", 276_294_756, "f33fd80ac59bff73c82d25ab499e03a3"),
)
INSTEAD = "Try again when online, set TSR_DATA or data.root to a copy of {}, or use data=synthetic."


def download(folder: Path, url: str = URL, archives: Sequence[Archive] = ARCHIVES, name: str = "GTSRB") -> Path:
    """Put the archives into the folder. One gets its name only when it is whole and its checksum is right."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for archive in archives:
            path = folder / archive.name
            if not path.exists() or path.stat().st_size != archive.size:
                _fetch(url + archive.name, path, archive, INSTEAD.format(name))
    return folder


def _fetch(url: str, path: Path, archive: Archive, instead: str) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with atomic_write(path) as file:
        try:
            with requests.get(url, stream=True, timeout=(4, 30)) as response, Bar(archive.name, archive.size) as bar:
                response.raise_for_status()
                log.info("downloading %s to %s", archive.name, path.parent)
                for chunk in response.iter_content(2**16):
                    file.write(chunk)
                    digest.update(chunk)
                    bar.update(file.tell(), f"{file.tell() / 1e6:.0f} of {archive.size / 1e6:.0f} MB")
                    if file.tell() > archive.size:
                        break
        except requests.RequestException as error:
            cause = f"HTTP status {response.status_code}" if error.response is not None else type(error).__name__
            raise InputError(f"cannot download {url} ({cause}). {instead}") from error
        if archive.md5 and digest.hexdigest() != archive.md5:
            raise InputError(f"{url} arrived with the wrong checksum, and was discarded. {instead}")
        file.flush()
        if archive.holds and (file.tell() != archive.size or not _is_whole(file.name, archive.holds)):
            raise InputError(f"{url} arrived with the wrong size or content, and was discarded. {instead}")


def _is_whole(path: str, member: str) -> bool:
    """By the archive's own checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return member in archive.namelist() and archive.testzip() is None
    except zipfile.BadZipFile, zlib.error, EOFError:
        return False
