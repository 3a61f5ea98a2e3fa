defaults:
  - /reservoir@_here_
  - _self_
_target_: tempolab.saliency.networks.architectures.res
frame_size: ${data.frame_size}
units: [250, 250]
read: all
train_links: false
dropout: 0.0
cutoff: null
