"""What the fork server imports for its workers, with the modules that a trial would import only as it runs."""

import atexit
import gc
import importlib
import os

from tsr.collector import spare_the_collector

MODULES = (
    "tsr.sweeps.launchers.worker", "tsr.transforms.whole", "torch._dynamo", "mlflow.store.tracking.sqlalchemy_store",
)  # fmt: skip

spare_the_collector()
for name in MODULES:
    importlib.import_module(name)
importlib.import_module("tsr.tracking.client").configure_mlflow()  # a worker's environment comes too late for its logs
gc.freeze()
atexit.register(os._exit, 0)  # it has nothing to save, and keeps the command's output open
