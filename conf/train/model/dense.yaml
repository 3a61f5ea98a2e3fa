_target_: tempolab.saliency.networks.architectures.dense
frame_size: ${data.frame_size}
units: [200, 200, 200, 200]
dropout: 0.0
cutoff: null
