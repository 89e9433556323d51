"""`model` on `.tflite` files. Most are written op by op, and TensorFlow's interpreter runs them."""

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from tfhooks_profile.offline.loading.lite_walk import LiteWalk

ONCE = ("--runs", 1, "--format", "json")
BATCH, STEPS, DEPTH, UNITS = 2, 5, 3, 7
ROWS = BATCH * STEPS
TANH = schema.ActivationFunctionType.TANH


class File:
    """Its first tensor is its input, and the last op gives its outputs."""

    def __init__(self, *shape):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs = [self.tensor(*shape)]

    def tensor(self, *shape, **fields):
        tensor = schema.TensorT()
        vars(tensor).update(shape=shape, name=f"t{len(self.graph.tensors)}", **fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def weights(self, *shape, dtype="float32"):
        self.model.buffers.append(buffer := schema.BufferT())
        buffer.data = np.full(shape, 0.1, dtype).ravel().view(np.uint8)
        kind = getattr(schema.TensorType, dtype.upper())
        return self.tensor(*shape, buffer=len(self.model.buffers) - 1, type=kind)

    def state(self, *shape):
        return self.tensor(*shape, isVariable=True)

    def add(self, kind, inputs, shapes, options=None, **fields):
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
        op.opcodeIndex, op.inputs = len(self.model.operatorCodes), inputs
        op.outputs = self.graph.outputs = [self.tensor(*shape) for shape in shapes]
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            op.builtinOptions = getattr(schema, f"{options}OptionsT")()
            vars(op.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)
        return op.outputs[0]

    def dense(self, source, depth, units):
        inputs = [source, self.weights(units, depth), -1]
        return self.add("FULLY_CONNECTED", inputs, [(1, units)], "FullyConnected")

    def lstm_weights(self, gates=4, emitted=UNITS):
        def for_gates(*shape):
            return [-1] * (4 - gates) + [self.weights(*shape) for _ in range(gates)]

        projection = -1 if emitted == UNITS else self.weights(emitted, UNITS)
        products = [*for_gates(UNITS, DEPTH), *for_gates(UNITS, emitted)]
        return [*products, -1, -1, -1, *for_gates(UNITS), projection, -1]

    def rnn_inputs(self):
        weights = self.weights(UNITS, DEPTH), self.weights(UNITS, UNITS), self.weights(UNITS)
        return [*weights, self.state(BATCH, UNITS)]


@pytest.fixture
def counted(cli, tmp_path):
    def count(file):
        builder = flatbuffers.Builder()
        builder.Finish(file.model.Pack(builder), b"TFL3")
        (path := tmp_path / "made.tflite").write_bytes(builder.Output())
        document = cli("model", path, *ONCE).json
        assert document["complete"]
        assert document["step_seconds"] > 0, document["notes"]
        return document

    return count


def flops_of(document, op_type):
    return sum(row["flops"] for row in document["rows"] if row["type"] == op_type)


@pytest.mark.parametrize(("gates", "emitted"), [(4, UNITS), (3, 4)])
@pytest.mark.parametrize("steps", [(), (STEPS,)])
def test_an_lstm_has_a_product_for_each_gate_and_its_projection(counted, steps, gates, emitted):
    file, rows = File(BATCH, *steps, DEPTH), ROWS if steps else BATCH
    states = file.state(BATCH, emitted), file.state(BATCH, UNITS)
    kind = (
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM") if steps else ("LSTM",) * 2
    )
    inputs = [0, *file.lstm_weights(gates, emitted), *states]
    file.add(kind[0], inputs, [(BATCH, *steps, emitted)], kind[1], fusedActivationFunction=TANH)
    document = counted(file)
    projection = 0 if emitted == UNITS else UNITS * emitted
    assert document["macs"] == rows * (gates * UNITS * (DEPTH + emitted) + projection)
    assert flops_of(document, "BiasAdd") == rows * gates * UNITS
    # The input, the result, and both states.
    assert document["peak_bytes"] == 4 * (rows * (DEPTH + emitted) + BATCH * (emitted + UNITS))


def test_the_basic_lstm_kernel(counted):
    file, both = File(BATCH, DEPTH), DEPTH + UNITS
    weights = file.weights(4 * UNITS, both), file.weights(4 * UNITS)
    inputs = [0, file.state(BATCH, UNITS), *weights, file.state(BATCH, UNITS)]
    shapes = [(BATCH, size) for size in (UNITS, UNITS, both, 4 * UNITS)]
    file.add("LSTM", inputs, shapes, "LSTM", kernelType=1, fusedActivationFunction=TANH)
    assert counted(file)["macs"] == BATCH * 4 * UNITS * both


def test_a_bidirectional_lstm_counts_both_directions(counted):
    file = File(STEPS, BATCH, DEPTH)
    states = [file.state(BATCH, UNITS) for _ in range(4)]
    inputs = [0, *file.lstm_weights(), *file.lstm_weights(gates=3), *states, *[-1] * 9]
    shapes = [(STEPS, BATCH, UNITS)] * 2
    file.add("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, shapes, "BidirectionalSequenceLSTM")
    assert counted(file)["macs"] == ROWS * (4 + 3) * UNITS * (DEPTH + UNITS)


@pytest.mark.parametrize(
    ("kind", "options", "steps", "directions"),
    [
        ("RNN", "RNN", (), 1),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", (STEPS,), 1),
        ("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN", (STEPS,), 2),
    ],
)
def test_a_plain_rnn(counted, kind, options, steps, directions):
    file, rows = File(BATCH, *steps, DEPTH), directions * (ROWS if steps else BATCH)
    inputs = [0, *file.rnn_inputs(), *([*file.rnn_inputs(), -1, -1, -1] * (directions - 1))]
    shapes = [(BATCH, *steps, UNITS)] * directions
    file.add(kind, inputs, shapes, options, fusedActivationFunction=1)
    document = counted(file)
    assert document["macs"] == rows * UNITS * (DEPTH + UNITS)
    assert flops_of(document, "Relu") == rows * UNITS


def test_svdf_filters_features_and_then_time(counted):
    file, rank, memory = File(BATCH, DEPTH), 2, 10
    weights = [file.weights(rank * UNITS, size) for size in (DEPTH, memory)]
    inputs = [0, *weights, file.weights(UNITS), file.state(BATCH, rank * UNITS * memory)]
    file.add("SVDF", inputs, [(BATCH, UNITS)], "SVDF", rank=rank)
    document = counted(file)
    assert document["macs"] == BATCH * rank * UNITS * (DEPTH + memory)
    # A unit adds up its two filters and its bias.
    assert document["flops"] == 2 * document["macs"] + 2 * BATCH * UNITS


def test_l2_pooling_is_the_root_of_a_mean_of_squares(counted):
    file = File(1, 4, 4, 3)
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
    file.add("L2_POOL_2D", [0], [(1, 2, 2, 3)], "Pool2D", **window)
    document = counted(file)
    assert [flops_of(document, each) for each in ("Square", "AvgPool", "Sqrt")] == [48, 48, 12]


def test_the_peak_holds_an_ops_input_its_output_and_what_skips_it(counted):
    file = File(1, 8)
    skipping = file.dense(0, 8, 10)
    wide = file.dense(file.dense(skipping, 10, 100), 100, 200)
    file.add("ADD", [skipping, file.dense(wide, 200, 10)], [(1, 10)], "Add")
    document = counted(file)
    assert document["peak_bytes"] == 4 * (10 + 100 + 200)
    weights = 4 * (80 + 1000 + 20_000 + 2000)
    assert f"{weights / 1024:.1f} KiB of weights" in " ".join(document["notes"])


def test_weights_that_are_unpacked_on_loading_take_memory(counted):
    file = File(1, 8)
    unpacked = file.add("DEQUANTIZE", [file.weights(50, 8, dtype="float16")], [(50, 8)])
    file.add("FULLY_CONNECTED", [0, unpacked, -1], [(1, 50)], "FullyConnected")
    assert counted(file)["peak_bytes"] == 4 * (8 + 50 + 50 * 8)


def constant(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.fixture(scope="module")
def signatures(tmp_path_factory):
    def looping(x):
        def body(i, h):
            return i + 1, tf.tanh(h @ constant(8, 500)) @ constant(500, 8)

        return tf.while_loop(lambda i, _: i < 3, body, (0, x))[1]

    functions = {
        "looping": (looping, tf.TensorSpec((1, 8), name="x")),
        "plain": (lambda y: y @ constant(16, 4), tf.TensorSpec((None, 16), name="y")),
        "sum": (lambda z: z + z, tf.TensorSpec((2,), name="z")),
    }
    traced = {key: tf.function(f).get_concrete_function(s) for key, (f, s) in functions.items()}
    folder = tmp_path_factory.mktemp("signatures")
    tf.saved_model.save(tf.Module(), str(folder), traced)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    (folder / "model.tflite").write_bytes(converter.convert())
    return folder / "model.tflite"


def test_the_first_signature_is_counted_and_the_others_are_named(cli, signatures):
    document = cli("model", signatures, *ONCE).json
    assert document["macs"] == 3 * 2 * 8 * 500
    assert "signature looping. For another, give --signature plain or sum" in str(document["notes"])
    # Inside the loop, tanh reads 500 numbers and writes 500, unless it is fused into the product.
    assert 4 * (500 + 8) <= document["peak_bytes"] < 4 * (1000 + 50)


def test_a_signature_is_chosen_by_name(cli, signatures):
    chosen = ("--signature", "plain", "--input-shape", "y=5,16")
    document = cli("model", signatures, *chosen, *ONCE).json
    assert (document["macs"], document["peak_bytes"]) == (5 * 16 * 4, 4 * 5 * (16 + 4))
    assert document["step_seconds"] > 0
    # The products of other signatures cast no doubt on one that has none.
    assert cli("model", signatures, "--signature", " sum\r", *ONCE).json["complete"]
    assert cli("model", signatures, "--signature", "no").refused("looping or plain or sum")


def test_a_saved_model_names_its_other_signatures_too(cli, signatures):
    document = cli("model", signatures.parent, "--signature", "sum", *ONCE).json
    assert "give --signature looping or plain" in str(document["notes"])


@pytest.mark.parametrize(("kind", "sized"), [("RELU", 1), ("RESHAPE", 0), ("SPACE_TO_BATCH_ND", 0)])
def test_without_a_run_an_open_axis_is_1_only_while_it_is_the_batch(kind, sized):
    file = File(1, 8) if sized else File(1, 4, 8)
    file.dense(file.add(kind, [0], [(1, 8)]), 8, 2)
    for tensor in file.graph.tensors:
        tensor.name = tensor.name.encode()
        if not tensor.buffer:
            tensor.shapeSignature = [-1, *tensor.shape[1:]]
    gaps = LiteWalk(file.model, 0, {}, resized=False).work([None]).gaps
    assert [each.op_type for each in gaps] == ([] if sized else ["FULLY_CONNECTED"])
