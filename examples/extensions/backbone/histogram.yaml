_target_: histogram_change.HistogramChange
kind: histogram
bin_count: 16
