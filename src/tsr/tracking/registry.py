"""A run's model in MLflow's registry. It carries tsr's code, so serving it needs no checkout."""

import io
import logging
import tempfile
import uuid
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.exceptions import MlflowException

import tsr
from tsr.errors import InputError
from tsr.inference.model_file import read_header
from tsr.inference.serving import write_folder
from tsr.models.zoo import is_backbone
from tsr.tracking.client import store_call
from tsr.tracking.run import Run
from tsr.trust import trusted

PACKAGES = (
    "albumentations", "filelock", "llvmlite", "numba", "numpy", "opencv-python-headless", "pillow", "pillow-heif",
    "platformdirs", "psutil", "pydantic", "pyyaml", "rich", "safetensors", "torch",
)  # fmt: skip
FOR_BACKBONES = ("huggingface-hub", "timm", "torchvision")


def register(run: Run, model: bytes, name: str, whole: bool) -> str:
    """Returns the new version's URI."""
    if not name.strip() or {"/", ":", "@"} & set(name):
        raise InputError(f"'{name}' cannot name a registered model: it must not be empty, or hold '/', ':' or '@'.")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    blueprint = read_header(io.BytesIO(model), len(model), "the model").blueprint
    packages = PACKAGES + FOR_BACKBONES * is_backbone(blueprint.model)
    place = f"registered/{uuid.uuid4().hex[:8]}"  # an earlier version keeps its own files
    with tempfile.TemporaryDirectory() as scratch, store_call():
        write_folder(Path(scratch, "tsr"), model, whole, trusted())
        mlflow.pyfunc.save_model(
            f"{scratch}/model",
            loader_module="tsr.inference.serving",
            data_path=f"{scratch}/tsr",
            code_paths=[str(Path(tsr.__file__).parent)],
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in packages],
        )
        run.client.log_artifacts(run.id, f"{scratch}/model", place)
        try:
            run.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return f"models:/{name}/{run.client.create_model_version(name, f'runs:/{run.id}/{place}', run.id).version}"
