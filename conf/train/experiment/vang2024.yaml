# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: res,mod_res,deep_res,deep_res2,rnn,cnn_res,cnn_rnn,cnn,cnn_lstm
      data: box,line
