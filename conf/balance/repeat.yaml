# Repeat images, those of small classes most. Use it with an augmentation.
_target_: tsr.data.balance.Repeats
evenness: 0.5  # 0 keeps the classes' shares of an epoch, and 1 makes them equal
at_least: 0  # images in an epoch
seed: 0
