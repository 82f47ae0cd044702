"""Images a second in training a timm model: tsr, beside a bare torch loop on data that is already on the device.

python benchmarks/backbone.py [--name resnet18] [--size 224] [--batch-size 128] [--images 5120] [--epochs 5]

Both start from random weights, on synthetic signs, with Adam and the same precision and memory format. Each figure is
the median epoch but for the first, without validation. tsr also scales each batch and scores the epoch.
"""

import argparse
import statistics
import time

import numpy as np
import timm
import torch
from torch.nn import functional as F

from tsr.config.compose import Composer
from tsr.config.schema import RunConfig
from tsr.data.drawn.synthetic import draw_splits
from tsr.data.signset import SignSet, Splits
from tsr.models.zoo import card_of
from tsr.processes import usable_cores
from tsr.runs.preflight import choose_hardware
from tsr.scope import call_scope
from tsr.tasks.registry import task_of
from tsr.training.fit import fit
from tsr.training.hardware import describe_hardware, set_up_process


def bare_epochs(config: RunConfig, count: int, classes: int) -> list[float]:
    device, size = torch.device(config.trainer.device), config.data.size
    name = config.model["name"]
    model = timm.create_model(name, num_classes=classes, img_size=size if card_of(name).fixed_input_size else None)
    model.to(device).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images = torch.randn(count, size, size, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(classes, (count,), device=device)
    seconds = []
    for _ in range(config.trainer.max_epochs):
        started = time.perf_counter()
        for batch, wanted in zip(*(x.split(config.data.batch_size) for x in (images, labels)), strict=True):
            with torch.autocast(device.type, torch.bfloat16, enabled=config.trainer.precision == "bf16"):
                loss = F.cross_entropy(model(batch), wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device
        seconds.append(time.perf_counter() - started)
    return seconds


def tsr_epochs(config: RunConfig, signs: SignSet) -> list[float]:
    set_up_process(config.trainer.device, int(config.trainer.threads))
    module, data, _ = task_of(config).set_up(Splits(signs))
    fit(module, data, torch.device(config.trainer.device))
    return [epoch["seconds"] for epoch in module.history]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--name", default="resnet18")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--images", type=int, default=5120, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=5, help="at least 2")
    options = parser.parse_args()
    overrides = (
        f"model=timm model.name={options.name} model.pretrained=false data=synthetic "
        f"data.size={options.size} data.batch_size={options.batch_size} data.val_share=0 "
        f"trainer.max_epochs={options.epochs}"
    )
    (config,) = choose_hardware([Composer().config(overrides.split())], usable_cores())
    drawn = draw_splits(options.size, tracks=1, frames=1, seed=0, crop=False).train  # drawing more would take long
    signs, trainer = drawn[np.arange(options.images) % len(drawn)], config.trainer
    print(*describe_hardware(trainer.device).values(), trainer.precision, f"{len(signs):,} images", sep=", ")

    def show(name: str, seconds: list[float]) -> None:
        print(f"{name:<12}{len(signs) / statistics.median(seconds[1:]):>10,.0f} images a second", flush=True)

    torch.set_num_threads(int(trainer.threads))
    show("bare torch", bare_epochs(config, len(signs), len(signs.class_names)))  # before tsr asks for determinism
    show("tsr", tsr_epochs(config, signs))


if __name__ == "__main__":
    with call_scope():
        main()
