# @package _global_
defaults:
  - override /data: pairs
  - override /model: dr_tanet
model:
  freeze_encoders: true
data:
  image_size: 128
  batch_size: 8
  batches_per_epoch: 100
trainer:
  max_epochs: 12
