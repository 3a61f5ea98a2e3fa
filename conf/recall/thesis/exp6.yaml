# @package _global_
defaults:
  - override /backbone: effnet_b0
  - override /regressor: lasso
shuffles: 1000
