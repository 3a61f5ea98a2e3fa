_target_: tempolab.recall.regressors.LogLinearRegressor
name: loglinear
