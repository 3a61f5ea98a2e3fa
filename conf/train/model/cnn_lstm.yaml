_target_: tempolab.saliency.networks.architectures.cnn_lstm
filters: [32, 64]
kernels: [5, 3]
lstm_filters: [64, 64]
lstm_kernel: 2
dropout: 0.0
cutoff: null
