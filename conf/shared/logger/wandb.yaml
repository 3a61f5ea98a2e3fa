name: wandb
project: tempolab
entity: null
group: null  # the sweep, by default
run_name: null  # W&B generates one, by default
tags: []
mode: null  # online, offline or disabled; by default wandb's own setting, and offline without a key or a connection
upload_frames: false  # true also uploads the figures that show your videos or arrays
