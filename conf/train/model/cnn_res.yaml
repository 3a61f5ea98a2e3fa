defaults:
  - /reservoir@_here_
  - _self_
_target_: tempolab.saliency.networks.architectures.cnn_res
frame_size: ${data.frame_size}
filters: [16, 32]
kernels: [5, 3]
units: 250
dropout: 0.0
cutoff: null
