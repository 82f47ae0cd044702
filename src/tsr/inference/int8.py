"""Quantising an exported graph to 8 bits."""

import logging
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tsr.errors import TsrError, one_line
from tsr.inference.onnx_export import IR_VERSION


def quantised(content: bytes, inputs: Iterable[np.ndarray]) -> bytes:
    """The `inputs` show the range of each activation. Boxes and scores are still worked out in floats."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    model = onnx.load_from_string(content)
    feeds = ({model.graph.input[0].name: some} for some in inputs)
    sides = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    # A detector's last layer gives scores and sizes of very different ranges, which one scale would blur.
    heads = [node.name for node in model.graph.node if node.op_type == "Conv" and sides.get(node.input[1], [0])[0] == 5]
    logging.disable(logging.WARNING)  # it gives advice through the root logger
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(content)
            quantize_static(
                source, target, SimpleNamespace(get_next=partial(next, feeds, None)),
                op_types_to_quantize=["Conv", "Gemm", "MatMul", "Relu"], nodes_to_exclude=heads, per_channel=True,
                activation_type=QuantType.QUInt8,
                reduce_range=True,  # weights of 7 bits: with 8, sums overflow on processors without VNNI
            )  # fmt: skip
            result = onnx.load(target)
    except Exception as error:
        raise TsrError(f"onnxruntime cannot quantise this model: {one_line(error)[:200]}") from error
    finally:
        logging.disable(logging.NOTSET)
    result.ir_version = IR_VERSION
    del result.graph.value_info[:]
    return result.SerializeToString()
