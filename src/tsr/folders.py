"""Where tsr keeps what it can compute again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("TSR_CACHE") or platformdirs.user_cache_dir("tsr"))
