# @package _global_
model:
  _target_: tempolab.saliency.networks.robust.Robust
  frame_size: ${data.frame_size}
  rounds: 12
  knots: 10
  cutoff: null
data:
  training_batch_size: 64
trainer:
  max_epochs: 35
  gradient_clip_val: 0.1
fit_defaults:
  adam:
    lr: 0.03
    linear_decay: true
