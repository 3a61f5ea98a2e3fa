_target_: tempolab.recall.accumulators.ThresholdAccumulator
name: threshold
tau: 100
alpha: 50
percentiles: [25, 75]
thresholds: {}  # fixed bounds, as {layer: [T_min, T_max]}
draws: 32
noise_floor: true  # samples that differ by codec noise alone count as no change
