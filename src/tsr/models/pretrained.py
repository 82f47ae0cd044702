"""Finding a backbone's pretrained weights. They are read only as safetensors, which hold no code."""

import logging
from collections.abc import Iterator
from pathlib import Path

from tsr.errors import InputError, one_line
from tsr.files import file_hash, moved_here
from tsr.models.zoo import card_of
from tsr.scope import once_per_call
from tsr.trust import trusted

log = logging.getLogger(__name__)
FILE = "model.safetensors"
MAX_BYTES = 2**32
LONGEST_WAIT = 86_400  # seconds
OR_ELSE = "name a folder with its model.safetensors in 'model.pretrained', or set model.pretrained=false"


def in_folder(place: str, wanted: str | None) -> Path:
    """The file with the wanted hash, which may have moved with the project, or else the one at that place."""
    path = Path(place)
    found = [p if p.suffix == ".safetensors" else p / FILE for p in [path, *(moved_here(path) if wanted else [])]]
    found = [file.absolute() for file in found if file.is_file() and file.stat().st_size <= MAX_BYTES]
    if not found:
        raise InputError(
            f"'model.pretrained' is {place}, but should be true, false, a folder with a {FILE}, or such a file, of up "
            f"to {MAX_BYTES // 2**30} GB. Pickled weights (.bin, .pth) are not read."
        )
    return next((file for file in found if file_hash(file) == wanted), found[0])


def from_hub(name: str, wanted: str | None) -> Path:
    """The cached file with the wanted hash, or else the newest. The hub is asked only if there is none."""
    if not (repository := card_of(name).hf_hub_id):
        raise InputError(f"timm has no weights for {name} on the hub. Choose another, {OR_ELSE}.")
    if cached := list(_cached(repository)):
        return next((file for file in cached if wanted and file_hash(file) == wanted), cached[0])
    if name not in trusted().downloads:
        raise InputError(
            f"the weights of {name} are not on this machine, and a saved config downloads none. "
            f"To get them: hf download {repository} {FILE}"
        )
    return _download(repository)


def _cached(repository: str) -> Iterator[Path]:
    """The hub's cache keeps each revision that it has fetched."""
    from huggingface_hub import try_to_load_from_cache

    if isinstance(newest := try_to_load_from_cache(repository, FILE), str):
        yield Path(newest)
        yield from sorted(filter(Path.is_file, Path(newest).parents[1].glob(f"*/{FILE}")))


@once_per_call
def _download(repository: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    if constants.HF_HUB_OFFLINE:
        raise InputError(f"{repository} is not in the hub's cache, and HF_HUB_OFFLINE is set. Unset that, {OR_ELSE}.")
    # Behind a mirror this is often set to years, which overflows in httpcore2 2.19.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    log.info("downloading %s from the Hugging Face hub", repository)
    try:
        return Path(hf_hub_download(repository, FILE))
    except Exception as error:  # the client's errors differ from release to release
        cause = one_line(error.__cause__ or error)
        raise InputError(f"cannot download {FILE} of {repository} ({cause:.200}). Try again, {OR_ELSE}.") from error
