seed: ${seed}
leak: 0.95
matrix: orthogonal  # or random, ring, small_world, es2n
spectral_radius: null  # as drawn
sparsity: 0.0
input_scaling: 1.0
bias_scaling: 0.1
