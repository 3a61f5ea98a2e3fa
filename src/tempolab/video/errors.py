"""The error of a single video, which does not stop the processing of the others."""

from tempolab.errors import UserError


class InvalidVideoError(UserError):
    """One video file is invalid. The message is a predicate that follows the file's name."""
