"""Networks that map frames to masks.

A network maps (batch, step, height, width) to the same shape. Its layers are time-first and channels-last:
images are (step, batch, height, width, channel), vectors (step, batch, feature). `tempolab.nn` exports them
batch-first.
"""
