"""Fit methods that are specific to saliency networks."""
