_target_: tempolab.saliency.networks.architectures.gru
frame_size: ${data.frame_size}
units: [100, 100, 100, 100]
dropout: 0.0
cutoff: null
