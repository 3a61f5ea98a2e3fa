defaults:
  - _self_
  - common
  - logger: csv
  - backbone: resnet18
  - accumulator: threshold
  - regressor: loglinear
  - outcome: duration
  - columns: default
  - thesis: null
  - experiment: null
  - override hydra/job_logging: none

videos: null  # a directory of videos; with no archive either, the simulated demo study
archive: null  # a directory of traces as Navez published them
trials: null  # a table of responses, a directory of them, or a pattern
sheet: null
include:
  rows: []  # COLUMN=VALUE, or a list of them: the rows of the table that are trials
exclude:
  rows: []
  videos: []
  participants: []
dry_run: false  # show the files, columns, participants and trials that would be used, and stop
fitted: null  # the model.json of an earlier run, to predict for new videos

layers: all  # a name or a list; each and pairs also analyze every layer or pair
fps: 1
trim:  # seconds cut from each end of every video
  start_s: 0.0
  end_s: 0.0
crop: null  # [left,top,width,height] in pixels
gaze: null  # a table of video,time_s,x,y; only a window around the gaze is measured
gaze_window: [400, 400]  # its width and height in pixels, or one number for a square
untagged_matrix: auto  # for video that declares no color matrix: bt709 for HD, else bt601; or either of those
device: auto
cache_dir: null  # the user's cache directory
frame_cache_gb: 4
shards: 1  # above 1, a job only caches its subset of the videos
shard: 0

protocol: auto  # by_group with at least four groups, else by_video; or either of those, or navez2023
infer_groups: true  # without columns.group, group duplicate and visually similar videos
outlier_threshold: 6.0  # robust standard deviations of the log residual; null keeps every trial
permutations: 1000
controls: auto  # sum, and pixels where there are videos; or a list of sum, pixels and random
sensitivity: true
shuffles: 0  # splits of the thesis's shuffle test
seed: 0

hydra:
  searchpath:
    - file://${oc.env:TEMPOLAB_CONF}/shared
  job:
    name: recall
  help:
    template: |
      Counts the changes that a network sees in videos, and predicts how long people take to replay them.

        recall.py videos=stimuli/ trials=responses.csv columns.response=replay_ms columns.unit=ms
        recall.py -m backbone=effnet_b0,resnet18

      == Groups: choose with group=option ==
      $APP_CONFIG_GROUPS
      == Keys: set with key=value ==
      $CONFIG
