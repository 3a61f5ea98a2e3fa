defaults:
  - box
  - _self_
in_sample:
  rotate: false
out_of_sample:
  size: [2, 6]
  rotate: false
