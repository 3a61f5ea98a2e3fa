# @package _global_
defaults:
  - override /backbone: resnet18
  - override /regressor: lasso
shuffles: 1000
