"""Kinds of response, and their analyses."""
