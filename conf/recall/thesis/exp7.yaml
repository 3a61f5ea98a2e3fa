# @package _global_
defaults:
  - override /backbone: effnet_b0
  - override /regressor: svr
layers: pairs
