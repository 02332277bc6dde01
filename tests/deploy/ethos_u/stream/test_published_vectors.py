"""Streams that Arm and Alif compiled and published, with the bytes that their NPUs must give."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from tosagen.deploy.ethos_u.stream.interpreter import CommandStream
from tosagen.deploy.ethos_u.stream.memory import noise

schema = pytest.importorskip("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")
FOLDER = "include/ethosu/models/keyword_spotting_cnn_small_int8"


def c_array(path):
    numbers = path.read_text().rpartition("{")[2]
    return bytes(int(digits, 16) for digits in re.findall(r"0x(\w\w)", numbers))


@pytest.mark.sweep("vectors")
@pytest.mark.parametrize("name", ["u55/model_u55_128", "u55/model_u55_256", "u85/model_u85_256"])
def test_keyword_spotting(name):
    if "TOSAGEN_SDK_ALIF" not in os.environ:
        pytest.skip("run nox -s vectors")
    header = Path(os.environ["TOSAGEN_SDK_ALIF"], FOLDER, f"{name}.h")
    model = schema.ModelT.InitFromPackedBuf(c_array(header))
    (graph,) = model.subgraphs
    (operator,) = graph.operators
    (plan,) = (each for each in model.metadata if each.name == b"OfflineMemoryAllocation")
    offsets = model.buffers[plan.buffer].data.view(np.int32)[3:]
    sizes = [int(np.prod(tensor.shape)) for tensor in graph.tensors]
    arena = noise(max(offsets + sizes), seed=0)

    def memory(index):
        if offsets[index] < 0:
            return model.buffers[graph.tensors[index].buffer].data.tobytes()
        return arena[offsets[index] :][: sizes[index]]

    stream, *regions = map(memory, [*operator.inputs, *operator.outputs])
    memory(graph.inputs[0])[:] = list(c_array(header.with_name("input.h")))
    CommandStream(stream).execute(dict(enumerate(regions)))
    assert memory(graph.outputs[0]).tobytes() == c_array(header.with_name("output.h"))
