# @package _global_
defaults:
  - override /backbone: effnet_b7
  - override /regressor: lasso
shuffles: 1000
