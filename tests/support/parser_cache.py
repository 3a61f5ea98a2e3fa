"""Memoizes OmegaConf's two pure parsers, which Hydra calls on the same text in every run."""

import copy
from functools import cache
from types import SimpleNamespace

import omegaconf.base
import omegaconf.omegaconf
import yaml

_documents_by_text = {}


def load_yaml(stream, Loader):
    text = stream.read() if hasattr(stream, "read") else stream
    if text not in _documents_by_text:
        if stream is not text:
            stream.seek(0)  # A syntax error names the file only if the parser reads the stream.
        _documents_by_text[text] = yaml.load(stream, Loader)
    return copy.deepcopy(_documents_by_text[text])


def install_parser_cache(monkeypatch):
    monkeypatch.setattr(omegaconf.omegaconf, "yaml", SimpleNamespace(**vars(yaml) | {"load": load_yaml}))
    monkeypatch.setattr(omegaconf.base, "parse", cache(omegaconf.base.parse))
