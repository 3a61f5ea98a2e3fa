# @package _global_
model:
  _target_: tempolab.change.network.DRTANet
  windows: [7, 5, 3, 1]  # one size for all scales, with chva=false, is the plain TANet
  chva: true
  heads: 4
  compare: true  # false passes on the attended values alone, as the paper does
  encoder_weights: pretrained  # or a local file, or random
  freeze_encoders: false
fit_defaults:
  adam:
    linear_decay: true
