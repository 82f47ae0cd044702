# Paste a rectangle from another image of the batch, and mix their labels by area.
_target_: tsr.transforms.mix.CutMix
alpha: 1.0  # the area is drawn from Beta(alpha, alpha)
p: 0.5  # the share of batches that are mixed
