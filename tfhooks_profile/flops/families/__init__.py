"""Importing a family registers its rules."""

from importlib import import_module

# The fused kernels take their categories from the plain ops, so they come after them.
NAMES = (
    "matmul",
    "conv",
    "elementwise",
    "reduction",
    "pooling",
    "normalization",
    "loss",
    "optimizer",
    "sparse",
    "spectral",
    "linalg",
    "image",
    "search",
    "recurrent",
    "fused",
    "free",
    "opaque",
)

for _name in NAMES:
    import_module(f"{__name__}.{_name}")
