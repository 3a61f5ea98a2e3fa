"""The commands and the Python API. Only this package imports Hydra."""
