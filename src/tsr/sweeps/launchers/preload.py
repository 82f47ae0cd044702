"""What the fork server imports for its workers, with the modules that a trial would import only as it runs."""

import gc
import importlib

MODULES = (
    "tsr.sweeps.launchers.worker", "tsr.transforms.whole", "torch._dynamo", "mlflow.store.tracking.sqlalchemy_store",
)  # fmt: skip

gc.set_threshold(100_000)  # importing the stack makes millions of objects that all stay alive
for name in MODULES:
    importlib.import_module(name)
gc.freeze()
