_target_: tempolab.recall.regressors.LassoRegressor
name: lasso
