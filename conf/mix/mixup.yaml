# Blend each image with another of its batch, and their labels in the same proportion.
_target_: tsr.transforms.mix.Mixup
alpha: 0.2  # the proportion is drawn from Beta(alpha, alpha)
p: 1.0  # the share of batches that are mixed
