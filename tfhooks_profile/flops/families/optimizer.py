"""The optimizers' apply ops. A sparse one updates only the rows that its gradient has."""

from math import prod

from tfhooks_profile.flops.call import Call, if_complex
from tfhooks_profile.flops.declare import counted

_DENSE = "{,Resource}Apply*"
_ALL = "{,Resource}{,Sparse}Apply*"


def _update(
    name: str, gradient: int, cost: int, steps: str, *, nesterov: int = 0, kinds: str = _ALL
) -> None:
    """`gradient` is the index of that input. `kinds` spells the op types, with * for `name`."""

    def formula(op: Call) -> int:
        extra = nesterov if op.attrs.get("use_nesterov") else 0
        skipped = 0 if op.attrs.get("update_slots", True) else 2
        return if_complex(op, 2) * (cost + extra - skipped) * prod(op.inputs[gradient])

    text = f"{cost} per element of the gradient"
    text += f" ({cost + nesterov} with Nesterov)" if nesterov else ""
    counted(kinds.replace("*", name), "optimizer", text=f"{text}: {steps}")(formula)


_update("GradientDescent", 2, 2, "`w −= lr·g`", kinds=_DENSE)
_update("Momentum", 3, 4, "2 for the velocity, 2 for the step", nesterov=2)
_update(
    "KerasMomentum",
    3,
    4,
    "3 for the velocity, 1 for the step",
    nesterov=3,
    kinds="Resource{,Sparse}Apply*",
)
_update("Adagrad", 3, 6, "2 for the accumulator, 4 for the step")
_update("AdagradV2", 4, 7, "2 for the accumulator, 5 for the step")
_update("AdagradDA", 3, 12, "3 for the accumulators, 9 for the shrunk weights")
_update("Adadelta", 6, 16, "4 for each of two averages, 8 for the step")
_update("Adam", 9, 12, "3 and 4 for the moments, 5 for the step", nesterov=3, kinds=_DENSE)
_update("AdamWithAmsgrad", 10, 13, "as Adam, and a maximum", kinds="ResourceApply*")
_update("AdaMax", 8, 10, "3 for each moment, 4 for the step", kinds=_DENSE)
_update("RMSProp", 7, 11, "4 for the average, 6 for the velocity, 1 for the step")
_update("CenteredRMSProp", 8, 16, "as RMSProp, 3 for the mean and 2 to centre")
_update("Ftrl", 3, 15, "2 for the accumulator, 7 for the linear term, 6 for the weights")
_update("FtrlV2", 3, 17, "as Ftrl, and 2 for the shrinkage")
_update("ProximalGradientDescent", 4, 8, "2 for the step, 6 to shrink")
_update("ProximalAdagrad", 5, 15, "4 for the rate, 2 for the step, 9 to shrink")
_update(
    "{Add,Power}Sign", 6, 11, "3 for the average, 5 for the scale, 3 for the step", kinds=_DENSE
)
