defaults:
  - /reservoir@_here_
  - _self_
_target_: tempolab.saliency.networks.architectures.mod_res
frame_size: ${data.frame_size}
units: 225  # in each half
cross_weight: 0.14
forward_share: 0.3
backward_share: 0.15
dropout: 0.0
cutoff: null
