# @package _global_
defaults:
  - override /columns: navez2023
  - override /accumulator: stored
trials: ${archive}/**/TCSE_3060_Comport_Last.xlsx
protocol: navez2023
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      thesis: exp1,exp2,exp3,exp4,exp5,exp6,exp7,exp8,exp9,exp10,exp11,dr_single,dr_series
