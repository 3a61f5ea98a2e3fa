_target_: tempolab.saliency.references.Observer
