_target_: tempolab.recall.regressors.VanillaRegressor
name: vanilla
C: [1000]
epsilon: [0.1]
gamma: 1e-4
