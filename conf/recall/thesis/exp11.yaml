# @package _global_
defaults:
  - override /backbone: effnet_b7
  - override /regressor: svr
layers: pairs
