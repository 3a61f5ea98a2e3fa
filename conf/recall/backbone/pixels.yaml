_target_: tempolab.recall.extraction.pixels.PixelChange
kind: pixels
image_size: 224
