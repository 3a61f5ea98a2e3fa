name: adam
_target_: tempolab.training.methods.Adam
lr: ${oc.select:fit_defaults.adam.lr,1e-3}  # a model's file may set fit_defaults
eps: 1e-7
weight_decay: 0.0
linear_decay: ${oc.select:fit_defaults.adam.linear_decay,false}  # of the learning rate, to zero at the last step
batches: auto  # where training batches are drawn: device on a CUDA GPU, and host elsewhere
