_target_: tempolab.saliency.networks.architectures.cnn
filters: [32, 64, 128, 128]
kernels: [7, 5, 3, 2]
output_kernel: 2
dropout: 0.0
cutoff: null
