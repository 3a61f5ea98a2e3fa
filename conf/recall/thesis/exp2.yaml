# @package _global_
defaults:
  - override /backbone: alexnet
  - override /regressor: lasso
shuffles: 1000
