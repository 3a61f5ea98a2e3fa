name: lbfgs
_target_: lbfgs_fit.LBFGS
iterations: 100
sequences: 1000
