"""Real kernels, so that input orders, attributes and output shapes are TensorFlow's own."""

import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.core.util.quantization import uniform_quant_ops_attr_pb2

from tests.flops.real import executed, ones
from tests.flops.shapes import flops, total

raw, nn, image, linalg = tf.raw_ops, tf.nn, tf.image, tf.linalg
POOL = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
DILATION = {"strides": [1] * 4, "rates": [1] * 4, "padding": "VALID"}


def back(function, *shapes):
    """The function and its gradients, with no reduction to a loss between them."""
    inputs = [ones(*shape) for shape in shapes]
    output = function(*inputs)
    tf.gradients(output, inputs, tf.ones_like(output))


def sparse():
    return tf.SparseTensor([[0, 0], [1, 2], [2, 1]], [1.0, 2.0, 3.0], [3, 4])


def eye(dtype="float32"):
    return tf.constant(np.tile(np.eye(6, dtype=dtype), (2, 1, 1)))


def crop(x):
    return image.crop_and_resize(x, [[0, 0, 1.0, 1.0]], [0], [2, 2])


def batch_norm(x, training):
    moments = {} if training else {"mean": ones(3), "variance": ones(3)}
    return tf.compat.v1.nn.fused_batch_norm(x, ones(3), ones(3), is_training=training, **moments)[0]


def quantized(*shape):
    return tf.bitcast(ones(*shape, dtype="uint8"), tf.quint8)


# Each case gives the FLOPs of the op types that it is about.
CASES = {
    "matmul": (
        lambda: back(lambda a, b: tf.matmul(a, b, True, True), (16, 25), (9, 16)),
        {"MatMul": 3 * 7200},
    ),
    "adjoint": (
        lambda: back(lambda a, b: tf.matmul(a, b, adjoint_a=True), (2, 8, 32), (2, 8, 16)),
        {"BatchMatMulV2": 3 * 16_384},
    ),
    "complex": (
        lambda: tf.abs(tf.matmul(eye("complex64"), eye("complex64")) * 2),
        {"BatchMatMulV2": 8 * 2 * 6**3, "Mul": 6 * 72, "ComplexAbs": 4 * 72},
    ),
    "einsum": (
        lambda: back(lambda a, b: tf.einsum("...ij,jk->...ik", a, b), (2, 3, 4), (4, 5)),
        {"Einsum": 3 * 2 * 2 * 3 * 4 * 5},
    ),
    "quantized": (
        lambda: raw.QuantizedMatMul(
            a=quantized(2, 3), b=quantized(3, 4), min_a=0, max_a=1, min_b=0, max_b=1
        ),
        {"QuantizedMatMul": 48},
    ),
    "sparse": (
        lambda: (
            tf.sparse.sparse_dense_matmul(sparse(), ones(4, 5)),
            tf.sparse.add(sparse() * ones(3, 4), sparse()),
            tf.sparse.add(sparse(), ones(3, 4)),
            tf.sparse.reduce_sum(tf.sparse.softmax(sparse())),
        ),
        {"SparseTensorDenseMatMul": 30, "SparseDenseCwiseMul": 3, "SparseAdd": 3}
        | {"SparseTensorDenseAdd": 3, "SparseSoftmax": 15, "SparseReduceSum": 3},
    ),
    "bags": (
        lambda: back(lambda x: tf.sparse.segment_mean(x, [0, 5, 7], [0, 0, 1]), (100, 4)),
        {"SparseSegmentMean": 12 + 8, "SparseSegmentMeanGrad": 24},
    ),
    "transposed": (
        lambda: nn.conv2d_transpose(ones(1, 4, 5, 6), ones(3, 3, 2, 6), [1, 8, 10, 2], 2),
        {"Conv2DBackpropInput": 2 * (4 * 5 * 6) * (3 * 3 * 2)},
    ),
    "grouped": (
        lambda: raw.Conv2D(
            input=ones(1, 5, 5, 4), filter=ones(3, 3, 2, 6), strides=[1] * 4, padding="SAME"
        ),
        {"Conv2D": 2 * 25 * 6 * 9 * 2},
    ),
    "any rank": (
        lambda: raw.Conv(
            input=ones(1, 10, 10, 3), filter=ones(3, 3, 3, 2), strides=[1] * 4, padding="VALID"
        ),
        {"Conv": 6912},
    ),
    "dilated by blocks": (
        # The 7×7 output is padded to a multiple of the rate, and cropped afterwards.
        lambda: nn.atrous_conv2d(ones(1, 7, 7, 1), ones(3, 3, 1, 1), 2, "SAME"),
        {"Conv2D": 2 * 8 * 8 * 9},
    ),
    "morphology": (
        lambda: back(
            lambda x, k: raw.Dilation2D(input=x, filter=k, **DILATION), (1, 4, 4, 1), (2, 2, 1)
        ),
        {"Dilation2D": 9 * 7, "Dilation2DBackpropInput": 72, "Dilation2DBackpropFilter": 72},
    ),
    "pooling": (
        lambda: back(lambda x: nn.max_pool2d(x, **POOL) + nn.avg_pool2d(x, **POOL), (1, 6, 6, 2)),
        {"MaxPool": 18 * 8, "MaxPoolGrad": 18 * 9, "AvgPool": 18 * 9, "AvgPoolGrad": 18 * 10},
    ),
    "pooling by a tensor": (
        lambda: back(lambda x: raw.MaxPoolV2(input=x, **POOL), (1, 6, 6, 2)),
        {"MaxPoolV2": 18 * 8, "MaxPoolGradV2": 18 * 9},
    ),
    "batch norm": (
        lambda: back(lambda x: batch_norm(x, True), (2, 2, 2, 3)),
        {"FusedBatchNormV3": 6 * 24 + 3 * 3, "FusedBatchNormGradV3": 8 * 24 + 6 * 3},
    ),
    "frozen batch norm": (
        lambda: back(lambda x: batch_norm(x, False), (2, 2, 2, 3)),
        {"FusedBatchNormV3": 3 * 24 + 3 * 3, "FusedBatchNormGradV3": 5 * 24 + 2 * 3},
    ),
    "lrn": (
        lambda: back(lambda x: nn.lrn(x, 4), (1, 2, 2, 10)),
        {"LRN": 40 * 13, "LRNGrad": 40 * 26},
    ),
    "losses": (
        lambda: (
            nn.softmax_cross_entropy_with_logits(ones(3, 5), ones(3, 5)),
            nn.sparse_softmax_cross_entropy_with_logits([0, 1, 2], ones(3, 5)),
            tf.compat.v1.nn.ctc_loss(tf.sparse.from_dense([[1, 2]]), ones(6, 1, 4), [6]),
        ),
        {"SoftmaxCrossEntropyWithLogits": 9 * 15 - 3, "SparseSoftmaxCrossEntropyWithLogits": 78}
        | {"CTCLoss": 6 * (7 * 4 + 30 * 5)},
    ),
    "reductions": (
        lambda: (
            tf.reduce_sum(ones(3, 4), 1),
            tf.reduce_mean(ones(3, 4), 0),
            tf.reduce_max(ones(0, 4), 0),
            tf.argmax(ones(3, 4)),
            tf.add_n([ones(5)] * 3),
            tf.cumsum(ones(7)),
        ),
        {"Sum": 3 * 3, "Mean": 12, "Max": 0, "ArgMax": 4 * 2, "AddN": 10, "Cumsum": 7},
    ),
    "scatters": (
        lambda: (
            tf.math.unsorted_segment_sum(ones(3, 4), [0, 0, 5], 50),
            tf.tensor_scatter_nd_add(ones(50, 4), [[1], [2]], ones(2, 4)),
            tf.scatter_nd([[1], [2]], ones(2, 4), [50, 4]),
            raw.DenseBincount(input=[1, 1, 2], size=9, weights=ones(3)),
            raw.DenseCountSparseOutput(values=[1, 1, 2], weights=ones(3), binary_output=False),
        ),
        {"UnsortedSegmentSum": 12, "TensorScatterAdd": 8, "ScatterNd": 8, "DenseBincount": 3}
        | {"DenseCountSparseOutput": 3},
    ),
    "fourier": (
        lambda: (
            tf.signal.fft2d(ones(3, 4, 8, dtype="complex64")),
            tf.signal.irfft(tf.signal.rfft(ones(3, 10), [16]), [16]),
            raw.AudioSpectrogram(input=ones(16, 1), window_size=8, stride=8),
        ),
        {"FFT2D": 3 * 5 * 32 * 5, "RFFT": 3 * 40 * 4, "IRFFT": 3 * 40 * 4}
        | {"AudioSpectrogram": 2 * (8 + 20 * 3 + 4 * 5)},
    ),
    "factorizations": (
        lambda: (
            (linalg.cholesky(eye()), linalg.inv(eye()), linalg.det(eye()), linalg.eigh(eye())),
            (linalg.qr(ones(9, 3)), linalg.svd(ones(3, 9), compute_uv=False)),
        ),
        {"Cholesky": 2 * 72, "MatrixInverse": 2 * 432, "MatrixDeterminant": 2 * 144}
        | {"SelfAdjointEigV2": 2 * 9 * 216, "Qr": 2 * (162 - 18), "Svd": 324 - 36},
    ),
    "solvers": (
        lambda: (
            linalg.solve(eye(), ones(2, 6, 5)),
            linalg.triangular_solve(eye(), ones(6, 5)),
            raw.TridiagonalSolve(diagonals=ones(3, 4) * [[1], [4], [1]], rhs=ones(4, 2)),
        ),
        {"MatrixSolve": 2 * (144 + 360), "MatrixTriangularSolve": 2 * 180, "TridiagonalSolve": 52},
    ),
    "resizing": (
        lambda: [
            back(lambda x, method=method: image.resize(x, [4, 6], method), (1, 2, 3, 1))
            for method in ("bilinear", "bicubic", "nearest", "lanczos3")
        ],
        {"ResizeBilinear": 24 * 9, "ResizeBilinearGrad": 24 * 8, "ResizeBicubic": 24 * 35}
        | {"ResizeBicubicGrad": 24 * 32, "ResizeNearestNeighborGrad": 24}
        | dict.fromkeys(["ScaleAndTranslate", "ScaleAndTranslateGrad"], 2 * 6 * (4 * 3 + 4 * 6)),
    ),
    "images of bytes": (
        lambda: (image.resize(ones(1, 2, 2, 1, dtype="uint8"), [3, 3]), back(crop, (1, 5, 5, 3))),
        {"ResizeBilinear": 81, "CropAndResize": 12 * 9, "CropAndResizeGradImage": 12 * 8},
    ),
    "searching": (
        lambda: (
            tf.sort(ones(3, 8)),
            tf.math.in_top_k([0, 1], ones(2, 5), 2),
            tf.searchsorted(ones(7), ones(4)),
            tf.random.categorical(ones(2, 8), 5),
            image.non_max_suppression(ones(4, 4), ones(4), 2),
        ),
        {"TopKV2": 3 * 8 * 3, "InTopKV2": 10, "LowerBound": 4 * 3, "Multinomial": 64 + 10 * 3}
        | {"NonMaxSuppressionV3": 4 * (2 + 15)},
    ),
}


@pytest.mark.parametrize(("build", "expected"), CASES.values(), ids=CASES)
def test_a_real_op_costs_its_closed_form(build, expected):
    found = executed(build)
    totals = {name: total(part for part in found if part.op_type == name) for name in expected}
    assert totals == expected


def test_softmax_costs_what_its_parts_do():
    def by_hand(finish):
        x = ones(3, 5)
        x -= tf.reduce_max(x, -1, keepdims=True)
        exp = tf.exp(x)
        finish(x, exp, tf.reduce_sum(exp, -1, keepdims=True))

    softmax = executed(lambda: by_hand(lambda x, exp, norm: exp / norm))
    log_softmax = executed(lambda: by_hand(lambda x, exp, norm: x - tf.math.log(norm)))
    assert total(executed(lambda: nn.softmax(ones(3, 5)))) == total(softmax)
    assert total(executed(lambda: nn.log_softmax(ones(3, 5)))) == total(log_softmax)


@pytest.mark.parametrize("seed", range(18))
def test_a_convolution_and_its_gradients_cost_the_terms_that_the_kernel_sums(seed):
    pick = random.Random(seed).randint
    convolve, dimensions = [
        (nn.conv1d, 1),
        (nn.conv2d, 2),
        (nn.conv3d, 3),
        (raw_depthwise, 2),
    ][seed % 4]
    channels = pick(1, 3)
    x = (pick(1, 2), *(pick(4, 6) for _ in range(dimensions)), channels)
    kernel = (*(pick(1, 3) for _ in range(dimensions)), channels, pick(1, 3))
    strides = [1, *[pick(1, 2)] * dimensions, 1]
    pads = [[0, 0], *([pick(0, 2), pick(0, 2)] for _ in range(dimensions)), [0, 0]]
    if dimensions != 2:
        pads = [[0, 0]] * len(x)
    # Ones in the padding too, so that the output holds the number of terms in each sum.
    padded = tf.pad(ones(*x), pads, constant_values=1)
    terms = convolve(padded, ones(*kernel), strides, "VALID").numpy().sum()

    padding = pads if dimensions == 2 else "VALID"
    found = executed(lambda: back(lambda a, b: convolve(a, b, strides, padding), x, kernel))
    assert [part.flops for part in found if part.category == "conv"] == [2 * terms] * 3


def raw_depthwise(x, kernel, strides, padding):
    return tf.compat.v1.nn.depthwise_conv2d_native(x, kernel, strides, padding)


def lstm(kernel, x, **more):
    peepholes = dict.fromkeys(["wci", "wcf", "wco"], ones(20))
    state = {"cs_prev": ones(3, 20), "h_prev": ones(3, 20)}
    inputs = {"x": x, "w": ones(30, 80), "b": ones(80), **state, **peepholes, **more}
    return inputs, kernel(**inputs)._asdict()


@pytest.mark.parametrize("version", ["", "V2"])
def test_a_block_lstm_counts_the_steps_that_it_runs(version):
    def build():
        limit = tf.constant(5, tf.int64)
        inputs, outputs = lstm(
            getattr(raw, f"BlockLSTM{version}"), ones(9, 3, 10), seq_len_max=limit
        )
        gradients = {"cs_grad": outputs["cs"], "h_grad": outputs["h"], "use_peephole": False}
        getattr(raw, f"BlockLSTMGrad{version}")(**inputs, **outputs, **gradients)

    found = executed(build)
    assert [part.flops for part in found if part.category == "matmul"] == [72_000] * 3
    assert not any(part.estimated for part in found)


def test_an_lstm_cell_costs_what_its_equations_do():
    def by_hand():
        i, c, f, o = tf.split(nn.bias_add(ones(3, 30) @ ones(30, 80), ones(80)), 4, 1)
        state = tf.sigmoid(f + 1) * ones(3, 20) + tf.sigmoid(i) * tf.tanh(c)
        return tf.sigmoid(o) * tf.tanh(tf.clip_by_value(state, -3, 3))

    assert total(executed(lambda: lstm(raw.LSTMBlockCell, ones(3, 10)))) == total(executed(by_hand))


def test_a_gru_cell_and_its_gradient_each_cost_the_products_of_three_gates():
    def build():
        inputs = {"x": ones(3, 10), "h_prev": ones(3, 20), "w_ru": ones(30, 40)}
        inputs |= {"w_c": ones(30, 20), "b_ru": ones(40), "b_c": ones(20)}
        r, u, c, h = raw.GRUBlockCell(**inputs)
        raw.GRUBlockCellGrad(**inputs, r=r, u=u, c=c, d_h=h)

    products = [part.flops for part in executed(build) if part.category == "matmul"]
    assert products == [2 * 3 * 30 * 60] * 2


def test_serialized_dimension_numbers_are_read():
    dot = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=[0, 2], rhs_contracting_dimensions=[1, 0]
    )
    numbers = dot.SerializeToString().decode()
    assert flops("XlaDotV2", [(2, 3, 4), (4, 2, 5)], [(3, 5)], dimension_numbers=numbers) == 240

    conv = uniform_quant_ops_attr_pb2.UniformQuantizedConvolutionDimensionNumbersAttr(
        input_spatial_dimensions=[1, 2],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
    )
    numbers = conv.SerializeToString().decode()
    name, x, kernel = "UniformQuantizedConvolution", (1, 10, 10, 3), (3, 3, 3, 2)
    assert flops(name, [x, kernel], [(1, 8, 8, 2)], dimension_numbers=numbers) == 6912
    assert flops(name, [None, (2, 3, 3, 3)], [(1, 2, 8, 8)]) == 6912
    transposed = flops(name, [x, kernel], [None], dimension_numbers=numbers, lhs_dilation=(2, 2))
    assert transposed == 2 * 300 * 9 * 2
