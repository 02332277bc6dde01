"""The errors that tosagen raises about its user's input."""


class TosagenError(ValueError):
    """The input (a model, a file, a specification) cannot be used. The message says why."""

    origin: object = None
    """The FX node to blame, where that is not the one being lowered."""


class UnsupportedError(TosagenError):
    """The input is sound, and the target cannot express it."""

    def __init__(self, message: str, remedies: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.remedies = remedies
        """Spec-string parts, such as "+FP+bf16", of which any one would lift the refusal."""
