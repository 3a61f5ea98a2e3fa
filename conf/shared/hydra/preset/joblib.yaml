# @package _global_
hydra:
  launcher:
    n_jobs: -1  # one job per core; joblib gives each its share of the threads
    batch_size: 1
