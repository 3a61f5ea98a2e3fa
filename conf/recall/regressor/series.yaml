_target_: tempolab.recall.regressors.SeriesRegressor
name: series
C: [10, 100, 1000, 10000]
epsilon: [0.01, 0.1, 1, 10]
gamma: 1e-4
