_target_: ridge_regressor.RidgeRegressor
name: ridge
penalty: 1.0
