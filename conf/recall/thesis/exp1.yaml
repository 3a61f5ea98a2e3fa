# @package _global_
defaults:
  - override /backbone: alexnet
  - override /regressor: vanilla
