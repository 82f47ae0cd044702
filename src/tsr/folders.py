"""Where tsr keeps what it can compute again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("TSR_CACHE") or platformdirs.user_cache_dir("tsr"))
    except RuntimeError:  # a user without a home gets a folder that cannot be written, and so no cache
        return Path(os.devnull)
