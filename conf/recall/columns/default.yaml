video: video
participant: participant  # used if the table has it
response: response
unit: s  # or ms
group: null  # such as the source film, for protocol=by_group
duration: null  # in seconds; measured from the videos by default
condition: null
covariates: []
