"""The names of a run's files."""

CONFIG = "config.yaml"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.pt"
ENVIRONMENT = "environment.json"
LAYERS = "layers.txt"
CLASS_COUNTS = "train/class_counts.csv"
PLAN = "sweep.json"
