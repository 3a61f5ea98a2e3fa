_target_: tempolab.saliency.data.FadingObjects
frame_size: [10, 10]
steps: 10
batch_size: 500
training_batch_size: null  # batch_size, unless set; scoring keeps batch_size
batches_per_epoch: 20
test_batches: 10
sensor_noise: 0.0
in_sample:
  shape: rectangle  # or triangle
  size: [6, 2]
  rotate: true
  kernel_size: 3
  kernel_sigma: 2.0
  new_background: true
  positions: all  # or one of two disjoint halves: even, odd
out_of_sample:  # null disables this split
  shape: rectangle
  size: [3, 4]
  rotate: true
  kernel_size: 3
  kernel_sigma: 2.0
  new_background: true
  positions: all
