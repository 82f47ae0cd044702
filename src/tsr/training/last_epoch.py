"""A finished run's checkpoint, less the weights that its model file holds."""

import copy
import hashlib
import logging

import safetensors.torch
import torch
from torch import Tensor

from tsr.errors import InputError, one_line, require_format
from tsr.training.checkpoint import Checkpoint, dump_checkpoint, read_checkpoint

log = logging.getLogger(__name__)
FORMAT = 3  # up to 2, it was a whole checkpoint
PREFIXES = {"state_dict": "model.", "best_weights": ""}


def dump_last_epoch(checkpoint: Checkpoint, kept: dict[str, Tensor]) -> bytes:
    """`kept` are weights that the model file will have. Single numbers stay, since calibrating changes one."""
    checkpoint = checkpoint | {key: copy.copy(checkpoint[key]) for key in PREFIXES}
    left_out = {}
    for name, tensor in kept.items():
        for key, prefix in PREFIXES.items():
            found = (checkpoint[key] or {}).get(prefix + name)
            if isinstance(found, Tensor) and found.numel() > 1 and torch.equal(found.cpu(), tensor.cpu()):
                checkpoint[key][prefix + name], left_out[name] = None, tensor
    return dump_checkpoint(checkpoint | {"left_out": list(left_out), "left_out_hash": _hash(left_out)}, FORMAT)


def as_checkpoint(last_epoch: bytes, model: bytes) -> bytes | None:
    """None if the two files do not make one. That costs only time: training again arrives at the same weights."""
    try:
        checkpoint = read_checkpoint(last_epoch)
        require_format(checkpoint.get("format"), FORMAT, "the source's last epoch")
        if checkpoint["format"] < FORMAT:
            return last_epoch
        weights = safetensors.torch.load(model)
        left_out = {name: weights[name] for name in checkpoint.pop("left_out")}
        if _hash(left_out) != checkpoint.pop("left_out_hash"):
            raise ValueError("the model file has other weights")
        for key, prefix in PREFIXES.items():
            for name in (name for name in left_out if (checkpoint[key] or {}).get(prefix + name, ...) is None):
                checkpoint[key][prefix + name] = left_out[name]
    except InputError:
        raise
    except Exception as error:
        log.warning("the source's last epoch is damaged (%s).", one_line(error)[:80])
        return None
    return dump_checkpoint(checkpoint)


def _hash(weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in weights.values():
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
