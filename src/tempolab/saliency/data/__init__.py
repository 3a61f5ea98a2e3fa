"""Sequences and their masks."""

from tempolab.saliency.data.fading_objects import FadingObjects

__all__ = ["FadingObjects"]
