"""FLOPs of one execution of an op, from its shapes and attributes. Never imports TensorFlow."""

from tfhooks_profile.flops import families as families
from tfhooks_profile.flops.call import Call
from tfhooks_profile.flops.custom import register_flops, suggestion
from tfhooks_profile.flops.errors import FormulaError, NoCount, NoFormula, UnknownShape
from tfhooks_profile.flops.registry import (
    Part,
    category,
    count,
    is_free,
    revision,
    set_fallback,
    value_inputs,
)

__all__ = [
    "Call",
    "FormulaError",
    "NoCount",
    "NoFormula",
    "Part",
    "UnknownShape",
    "category",
    "count",
    "is_free",
    "register_flops",
    "revision",
    "set_fallback",
    "suggestion",
    "value_inputs",
]
