"""Fast paths of the layers, and the only calls to private PyTorch operators."""
