defaults:
  - /reservoir@_here_
  - _self_
_target_: tempolab.saliency.networks.architectures.res
frame_size: ${data.frame_size}
units: 400
dropout: 0.0
cutoff: null
