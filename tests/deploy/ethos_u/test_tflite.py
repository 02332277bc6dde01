"""`--format tflite`, read with TFLite's own schema and run as TFLite Micro's kernel would."""

import numpy as np
import pytest
import torch

import tosagen
from tosagen.backend.reference.model import ReferenceModel
from tosagen.deploy.ethos_u.stream.interpreter import CommandStream

schema = pytest.importorskip("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")
pytestmark = pytest.mark.vela

TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


class Interpreter:
    def __init__(self, content, arena_size):
        self.model = model = schema.ModelT.InitFromPackedBuf(content, 0)
        (self.graph,) = model.subgraphs
        self.metadata = {m.name.decode(): model.buffers[m.buffer].data for m in model.metadata}
        version, graphs, count, *offsets = self.metadata["OfflineMemoryAllocation"].view("<i4")
        assert (version, graphs, count) == (0, 1, len(self.graph.tensors))
        arena = np.random.default_rng(0).integers(256, size=arena_size, dtype=np.uint8)
        start, self.tensors = np.frombuffer(content, np.uint8).ctypes.data, []
        for tensor, offset in zip(self.graph.tensors, offsets, strict=True):
            data, dtype = model.buffers[tensor.buffer].data, np.dtype(TYPES[tensor.type])
            if offset < 0:
                offset = data.ctypes.data - start
            else:
                assert not data.size
                data = arena[offset : offset + np.prod(tensor.shape, dtype=int) * dtype.itemsize]
            assert offset % 16 == 0
            self.tensors.append(data.view(dtype).reshape(tensor.shape))

    def invoke(self, inputs):
        for index, values in zip(self.graph.inputs, inputs, strict=True):
            self.tensors[index][...] = values
        (operator,) = self.graph.operators
        code = self.model.operatorCodes[operator.opcodeIndex]
        assert code.builtinCode == code.deprecatedBuiltinCode == schema.BuiltinOperator.CUSTOM
        assert (code.customCode, bytes(operator.customOptions)) == (b"ethos-u", b"\1\4\1")
        stream, *bases = (self.tensors[index] for index in [*operator.inputs, *operator.outputs])
        regions = [base.reshape(-1).view(np.uint8) for base in bases[:8]]
        CommandStream(stream.tobytes()).execute(dict(enumerate(regions)))
        return [self.tensors[index] for index in self.graph.outputs]


@pytest.mark.parametrize(
    ("name", "mode"), [("stream", None), ("cell", "Dedicated_Sram"), ("greater", "Sram_Only")]
)
def test_the_file_has_the_ports_and_gives_the_reference_models_bytes(programs, name, mode):
    program = programs[name]
    compiled = tosagen.compile(program, program.spec, format="tflite", memory_mode=mode)
    content = compiled.files["model_vela.tflite"]
    assert schema.Model.ModelBufferHasIdentifier(content, 0)
    micro = Interpreter(content, compiled.arena)
    indices = [*micro.graph.inputs, *micro.graph.outputs]
    for index, port in zip(indices, program.inputs + program.outputs, strict=True):
        tensor = micro.graph.tensors[index]
        assert (tensor.name.decode(), tuple(tensor.shape)) == (port.name, port.shape)
        assert getattr(torch, TYPES[tensor.type]) == port.dtype
        found = tensor.quantization and (*tensor.quantization.scale, *tensor.quantization.zeroPoint)
        assert found == (port.qparams and (np.float32(port.scale), port.zero_point))

    random = np.random.default_rng(0)
    for _ in range(3):
        ports = (micro.tensors[index] for index in micro.graph.inputs)
        inputs = [random.integers(-128, 128, port.shape).astype(port.dtype) for port in ports]
        expected = ReferenceModel(program.flatbuffer).run(inputs)
        for got, wanted in zip(micro.invoke(inputs), expected, strict=True):
            assert np.array_equal(got.view(np.uint8) > 0 if got.dtype == bool else got, wanted)

    if name == "stream":
        assert (compiled.sram, compiled.flash) == (compiled.arena, len(content))
        memory = program.inputs[-1]
        initial = torch.tensor(micro.metadata[f"initial/{memory.name}"].view(np.int8))
        assert torch.allclose(memory.qparams.decode(initial), torch.tensor(0.75), atol=memory.scale)
