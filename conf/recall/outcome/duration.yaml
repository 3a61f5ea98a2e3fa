_target_: tempolab.recall.outcomes.duration.DurationOutcome
name: duration
label: replay time  # what the report calls a response
