defaults:
  - threshold
  - _self_
_target_: tempolab.recall.accumulators.Navez2023Accumulator
name: navez2023
