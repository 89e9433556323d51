"""The reasons why an op has no count."""


class NoCount(Exception):
    """An op has no count. Its text completes a row of `Profile.uncounted`."""

    @property
    def reason(self) -> str:
        return str(self)


class NoFormula(NoCount):
    """The op is unknown, or knowingly without a formula."""


class UnknownShape(NoCount):
    """The formula read a shape, or the contents of an input, that was not observed."""

    def __init__(self, side: str, index: int, what: str = "shape") -> None:
        super().__init__(side, index, what)
        self.side = side
        self.index = index
        self.what = what

    def __str__(self) -> str:
        return f"the {self.what} of {self.side} {self.index} is unknown"


class FormulaError(NoCount):
    """The formula raised, or returned something that is not a count."""
