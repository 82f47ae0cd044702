"""Config-driven experiments in traffic sign recognition."""

import os

__version__ = "0.1.0"

# These libraries call home unless told otherwise before they are imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
