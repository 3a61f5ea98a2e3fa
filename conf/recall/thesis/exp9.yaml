# @package _global_
defaults:
  - override /backbone: effnet_b4
  - override /regressor: svr
layers: pairs
