"""Time detection beside YOLO26n's network in onnxruntime, on a quiet machine.

python benchmarks/detection.py GTSDB [--video FILE] [--rounds 5]

It needs `pip install ultralytics`, which tsr does not depend on. YOLO's weights are random: they change no timing.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from timing import measure, spread

import tsr
from tsr.cli.tables import print_rows
from tsr.data.sources import gtsdb
from tsr.processes import usable_cores

FRAMES, VIDEO_FRAMES = 40, 600


def yolo() -> dict[str, Callable[[Any], Any]]:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    import onnxruntime
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel("yolo26n.yaml", nc=43, verbose=False).eval().fuse(verbose=False)
    network.model[-1].export, network.model[-1].format = True, "onnx"  # as its own exporter sets them
    image, graph = torch.rand(1, 3, 768, 1280), io.BytesIO()
    torch.onnx.export(network, (image,), graph, input_names=["image"], dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(graph.getvalue(), options, providers=["CPUExecutionProvider"])
    network, last = network.to(memory_format=torch.channels_last), image.contiguous(memory_format=torch.channels_last)
    return {
        "YOLO26n in onnxruntime": lambda frame: session.run(None, {"image": image.numpy()}),
        "YOLO26n in torch": torch.no_grad()(lambda frame: network(last)),
    }


def milliseconds(function: Callable[[Any], Any], inputs: Sequence[Any]) -> float:
    time.sleep(1)  # the other library's threads stop spinning
    function(inputs[0])
    start = time.perf_counter()
    for item in inputs:
        function(item)
    return 1000 * (time.perf_counter() - start) / len(inputs)


def write_video(path: Path, clip: Path) -> None:
    """The clip, again and again."""
    with av.open(clip) as source:
        frames = [frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)]
    with av.open(path, "w") as target:
        stream = target.add_stream("h264", rate=30, width=frames[0].shape[1], height=frames[0].shape[0])
        for number in range(VIDEO_FRAMES):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(frames[number % len(frames)], format="rgb24")))
        target.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gtsdb", type=Path)
    parser.add_argument("--video", type=Path, help="a short clip from a dash cam")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    scenes = gtsdb(options.gtsdb, scenes=True).train.scenes  # type: ignore[attr-defined]
    frames, model = [np.array(scene.pixels()) for scene in scenes[:: len(scenes) // FRAMES]], tsr.load()
    rivals: dict[str, Callable[[Any], Any]] = {"tsr.load().detect": model.detect, **yolo()}
    rounds = [{name: milliseconds(rival, frames) for name, rival in rivals.items()} for _ in range(options.rounds)]
    times = {name: np.array([one[name] for one in rounds]) for name in rivals}
    ratios = {name: spread((ms / times["tsr.load().detect"]).tolist(), 1) for name, ms in times.items()}
    print_rows([{"a frame": name, "ms": spread(ms.tolist(), 1), "× tsr": ratios[name]} for name, ms in times.items()])
    with tempfile.TemporaryDirectory() as folder:
        photos = [Path(folder, f"{number}.jpg") for number in range(10)]
        for photo, frame in zip(photos, frames, strict=False):
            Image.fromarray(frame).resize((4000, 3000), Image.Resampling.BICUBIC).save(photo, quality=92)
        each = statistics.median(milliseconds(model.detect, photos) for _ in range(options.rounds))
        print(f"\nA 12-megapixel JPEG, from its file: {each:.0f} ms")
        commands = [["0.jpg"], [photo.name for photo in photos]]
        if options.video:
            write_video(Path(folder, "drive.mp4"), options.video)
            commands += [["drive.mp4"], ["drive.mp4", "--out", "out"]]
        for words in commands:
            seconds = [measure(["-m", "tsr", "detect", *words], folder).seconds for _ in range(3)]
            print(f"tsr detect {' '.join(words)}: {spread(seconds, 1)} s")


if __name__ == "__main__":
    main()
