_target_: tempolab.saliency.networks.architectures.cnn_rnn
frame_size: ${data.frame_size}
filters: [32, 32]
kernels: [3, 2]
units: [64, 128]
dropout: 0.0
cutoff: null
