_target_: tempolab.recall.regressors.SupportVectorRegressor
name: svr
C: [1, 10, 100, 1000, 10000, 100000]
epsilon: [0.1]
gamma: scale
