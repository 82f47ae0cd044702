"""The names of a run's files."""

CONFIG = "config.yaml"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.pt"
ENVIRONMENT = "environment.json"
ALLOWED_CODE = "allowed_code.json"
LAYERS = "layers.txt"
CLASS_COUNTS = "train/class_counts.csv"
IMAGES = "images.csv"
PROFILE = "profile.txt"
CODE = "code"  # a folder
PLAN = "sweep.json"
