_target_: rank_outcome.RankOutcome
name: rank
label: score
