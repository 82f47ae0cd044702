"""The MLflow store."""

import os

os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # its errors reach the user through tsr's
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")  # no connection may cross a fork
# A request outlasts four minutes without a server, and tries more often than by default.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "8")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
