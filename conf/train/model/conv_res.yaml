defaults:
  - /reservoir@_here_
  - _self_
_target_: tempolab.saliency.networks.architectures.conv_res
units: 32  # at each pixel
kernel: 3
dropout: 0.0
cutoff: null
