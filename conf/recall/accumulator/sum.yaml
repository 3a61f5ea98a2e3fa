_target_: tempolab.recall.accumulators.SumAccumulator
name: sum
noise_floor: true  # samples that differ by codec noise alone count as no change
