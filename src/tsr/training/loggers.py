"""Lightning's loggers, confined to the run's own folder. So a saved config may name these without consent."""

from pathlib import Path

from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from tsr.extras import require_extra


class CSV(CSVLogger):
    """A resumed run goes on in the next `version_N`, since the logger would delete an earlier file."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, name=None)


class TensorBoard(TensorBoardLogger):
    def __init__(self, folder: Path) -> None:
        require_extra("tensorboard", "tensorboard")
        super().__init__(folder, name=None, version="", default_hp_metric=False)
