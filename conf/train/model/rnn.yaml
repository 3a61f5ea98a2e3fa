_target_: tempolab.saliency.networks.architectures.rnn
frame_size: ${data.frame_size}
units: [110, 150]
dropout: 0.0
cutoff: null
