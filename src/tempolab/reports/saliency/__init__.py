"""Reports of saliency runs."""
