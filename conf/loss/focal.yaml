# Cross-entropy, with less weight on the images that the model already gets right.
_target_: tsr.tasks.classification.losses.Focal
gamma: 2.0  # 0 gives cross-entropy
class_weights: null  # balanced (inversely to each class's size), or a list with a weight for each class
