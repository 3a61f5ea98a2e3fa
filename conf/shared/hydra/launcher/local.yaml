_target_: hydra_plugins.tempolab_launcher.LocalLauncher
n_jobs: null  # jobs at a time; by default one per core, within the available memory
