"""A figure that a report has saved."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SavedFigure:
    """A figure's PNG file.

    Attributes:
        path: The PNG file.
        shows_user_frames: Whether it may show the user's footage or arrays. Such a figure is uploaded only
            with `logger.upload_frames=true`.
    """

    path: Path
    shows_user_frames: bool = True
