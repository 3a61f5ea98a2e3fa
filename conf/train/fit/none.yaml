name: none
_target_: tempolab.training.methods.NoFit
