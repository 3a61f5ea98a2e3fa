defaults:
  - override /hydra/launcher: local

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}  # microseconds keep simultaneous runs apart
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  output_subdir: null  # the job writes .hydra/ itself, once an earlier run's is archived
  callbacks:
    sweep_setup:
      _target_: tempolab.apps.launch.SweepSetup
  hydra_logging:  # Hydra's own lines, without every library's
    root:
      level: WARNING
    loggers:
      hydra:
        level: INFO
