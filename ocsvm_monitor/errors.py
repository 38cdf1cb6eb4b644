"""Exceptions that are shown to the user as one message, without a traceback."""


class InputError(ValueError):
    """Invalid usage, config or input. The message names the cause and the fix. Exit code 2."""


class OperationError(RuntimeError):
    """An operation failed although its input was valid. Exit code 1."""
