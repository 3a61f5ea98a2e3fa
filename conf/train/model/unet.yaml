_target_: tempolab.saliency.networks.architectures.unet
frame_size: ${data.frame_size}
filters: [16, 32]
kernel: 3
dropout: 0.0
cutoff: null
