# @package _global_
defaults:
  - override /backbone: dr_tanet
  - override /regressor: series
