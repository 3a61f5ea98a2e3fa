_target_: tempolab.saliency.arrays.Arrays
in_sample: null  # an .npz file of frames and masks, each (sequence, step, height, width)
out_of_sample: null
frame_size: null  # read from the files
test_share: 0.2  # of in_sample, held out for its scores
batch_size: 500
training_batch_size: null  # batch_size, unless set; scoring keeps batch_size
batches_per_epoch: 20
