"""The names of a run's files."""

CONFIG = "config.yaml"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.pt"
LAST_EPOCH = "last_epoch.pt"  # a finished run's checkpoint, from which it can train on
ENVIRONMENT = "environment.json"
ALLOWED_CODE = "allowed_code.json"
LAYERS = "layers.txt"
CLASS_COUNTS = "train/class_counts.csv"
IMAGES = "images.csv"
PROFILE = "profile.txt"
CODE = "code"  # a folder
PLAN = "sweep.json"
