"""The task and fit method interfaces, gradient training, checkpoints and devices."""
