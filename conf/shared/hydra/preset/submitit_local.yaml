# @package _global_
hydra:
  launcher:
    cpus_per_task: 1
    timeout_min: 240
  job:
    env_set:
      OMP_NUM_THREADS: ${hydra.launcher.cpus_per_task}
