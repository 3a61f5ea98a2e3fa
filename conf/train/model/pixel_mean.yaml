_target_: tempolab.saliency.references.PixelMean
