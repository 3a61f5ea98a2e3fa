defaults:
  - _self_
  - common
  - logger: csv
  - fit: adam
  - data: box
  - model: res
  - experiment: null
  - override hydra/job_logging: none

seed: 0
resume: null  # a checkpoint whose run continues
weights: null  # a checkpoint to start from, or to score with fit=none
shifts: false  # also score over the grid of shifts
diagnostics: false  # memory capacity and echo-state check of each reservoir
export_states: false  # save the readout's input for one test batch per split

trainer:  # arguments of Lightning's Trainer
  max_epochs: 100
  precision: auto  # bf16-mixed where bfloat16 is faster, and 32-true elsewhere
  accelerator: auto
  devices: 1
  strategy: auto

hydra:
  searchpath:
    - file://${oc.env:TEMPOLAB_CONF}/shared
  job:
    name: train
  help:
    template: |
      Trains a network to find an object fading in from noise, or DR-TANet to mark changes.

        train.py model=deep_res2 data=line
        train.py -m model=res,rnn data=box,line seed=0,1,2 logger=wandb

      == Groups: choose with group=option ==
      $APP_CONFIG_GROUPS
      == Keys: set with key=value ==
      $CONFIG
