_target_: tsr.tasks.classification.losses.CrossEntropy
class_weights: null  # balanced (inversely to each class's size), or a list with a weight for each class
