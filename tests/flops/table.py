"""Writes docs/ops.md from the registry: `python -m tests.flops.table`."""

import textwrap
from pathlib import Path

from tfhooks_profile.flops import registry
from tfhooks_profile.flops.registry import Counted, Free, Opaque, Split

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"

_HEAD = """\
# Ops and their formulas

Generated from the registry by `python -m tests.flops.table`. [Counting](counting.md) has the rules
behind it. A formula is for one execution. Apart from products, it applies to floats only; on
complex numbers it doubles unless its line says otherwise.

{counted} op types have a formula, and {split} more are [fused kernels](#fused-kernels) made of
those. The rest are [free](#free) or [without a formula](#without-a-formula).
"""


def _groups(kind):
    groups = {}
    for name, rule in registry.RULES.items():
        if isinstance(rule, kind):
            groups.setdefault(_key(rule), []).append(f"`{name}`")
    for pattern, rule in registry.PATTERNS:
        if isinstance(rule, kind):
            groups.setdefault(_key(rule), []).append(f"any other `{pattern.pattern}`")
    return groups


def _key(rule):
    text = " ".join(rule.text.split())
    return rule.category, f"**Estimate.** {text}" if getattr(rule, "estimated", False) else text


def _table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _lists(kind):
    for (category, text), names in _groups(kind).items():
        yield f"**{text[0].upper()}{text[1:]}** (`{category}`)\n"
        yield textwrap.fill(", ".join(names), 100, break_on_hyphens=False) + "\n"


def page():
    counted, split = _groups(Counted), _groups(Split)
    sizes = [sum(map(len, groups.values())) for groups in (counted, split)]
    blocks = [_HEAD.format(counted=sizes[0], split=sizes[1])]
    for category in dict.fromkeys(category for category, _ in counted):
        rows = [(", ".join(ops), text) for (its, text), ops in counted.items() if its == category]
        blocks += [f"## `{category}`\n", _table(("Ops", "FLOPs"), rows)]
    rows = [(", ".join(ops), f"`{category}`", text) for (category, text), ops in split.items()]
    blocks += ["## Fused kernels\n", "Einsum is here too, since it can be a sum and a product.\n"]
    blocks += [_table(("Ops", "Main category", "Counted as"), rows)]
    blocks += ["## Free\n", *_lists(Free), "## Without a formula\n"]
    blocks += ["A step that runs one of these lists it in `uncounted`, with this reason.\n"]
    return "\n".join([*blocks, *_lists(Opaque)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
