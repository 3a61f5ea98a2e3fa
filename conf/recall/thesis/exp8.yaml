# @package _global_
defaults:
  - override /backbone: effnet_b4
  - override /regressor: lasso
shuffles: 1000
