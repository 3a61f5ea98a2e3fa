_target_: tempolab.change.data.Pairs
root: null  # videos; or t0/ t1/ mask/; or train/ and test/ with those inside
image_size: 256
batch_size: 16
batches_per_epoch: 100
test_share: 0.25  # of the videos or pairs
test_pairs: 512  # generated from the held-out videos
invert_masks: false  # true where black means changed
