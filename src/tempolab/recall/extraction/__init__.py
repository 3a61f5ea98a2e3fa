"""Extraction of traces from videos."""

from tempolab.recall.extraction.extractor import Extractor
from tempolab.recall.extraction.measure import ChangeMeasure, Measurement, VideoInput

__all__ = ["ChangeMeasure", "Extractor", "Measurement", "VideoInput"]
