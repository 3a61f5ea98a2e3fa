_target_: tempolab.recall.extraction.activations.ActivationChange
kind: timm
name: null  # such as resnet50.a1_in1k
weights: pretrained
image_size: null
