"""DR-TANet, a network that segments the change between two images."""
