# @package _global_
hydra:
  launcher:
    cpus_per_task: 4
    mem_gb: 16
    timeout_min: 240
    array_parallelism: 32
    max_num_timeout: 3  # a job that times out is requeued, and resumes
  job:
    env_set:
      OMP_NUM_THREADS: ${hydra.launcher.cpus_per_task}
