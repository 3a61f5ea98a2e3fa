_target_: tempolab.recall.extraction.activations.ActivationChange
kind: effnet_b4
weights: pretrained  # or a local file, or random
image_size: null  # the size that the weights were trained at
