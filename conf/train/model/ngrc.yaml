_target_: tempolab.saliency.networks.architectures.ngrc
frame_size: ${data.frame_size}
delays: 3
dropout: 0.0
cutoff: null
