# @package _global_
hydra:
  launcher:
    ray:
      init:
        include_dashboard: false
      remote:
        num_cpus: 1  # Ray gives a job as many threads
