_target_: tsr.models.signnet.SignNet
widths: [16, 48, 96]  # filters in each stage
depths: [2, 2, 2]  # convolutions in each stage
pooled: 3  # this many stages halve the image by max pooling, the later ones by a stride
head: mean  # what the last layer sees of each filter: its mean, its max, or flat for every position
dropout: 0.0
# With init_from, +model.freeze=N keeps the first N stages as they are.
