"""The quickest families. tests/benchmarks/applications.py runs all of them."""

import pytest

from tests.sweeps.applications import training_step
from tests.sweeps.training import products, share_with_a_layer


@pytest.mark.parametrize("name", ["MobileNet", "VGG16"])
def test_a_training_step_is_counted_completely_and_has_layers(name):
    profile = training_step(name)
    assert profile.uncounted == ()
    assert share_with_a_layer(profile) >= 0.999
    # The images need no gradient, so the first convolution has one gradient and the others two.
    first = next(op for op in profile.ops if op.category == "conv" and 3 in op.input_shapes[0][3:])
    assert products(profile, "backward") == 2 * products(profile, "forward") - first.flops
