# @package _global_
defaults:
  - override /backbone: resnet18
  - override /regressor: svr
layers: pairs
