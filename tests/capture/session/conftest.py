import pytest
import tensorflow as tf

from tests.capture.session.running import control_flow


@pytest.fixture
def graph():
    with tf.Graph().as_default() as default:
        yield default


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def either_control_flow(request, graph):
    with control_flow(request.param):
        yield
