_target_: tempolab.recall.accumulators.StoredAccumulator
name: stored
