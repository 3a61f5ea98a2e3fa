_target_: tempolab.recall.extraction.dr_tanet.DRTANetChange
kind: dr_tanet
weights: null  # a checkpoint from train.py
image_size: null  # the size that it was trained at
