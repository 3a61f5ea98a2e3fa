"""The public path of `data=arrays`, as configs and checkpoints name it."""

from tempolab.saliency.data.arrays import Arrays

__all__ = ["Arrays"]
