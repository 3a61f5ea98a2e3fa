defaults:
  - threshold
  - _self_
_target_: tempolab.recall.accumulators.Roseboom2019Accumulator
name: roseboom2019
thresholds:
  conv2: [100, 340]
  pool5: [100, 400]
  fc7: [5, 35]
  output: [0.15, 0.55]
