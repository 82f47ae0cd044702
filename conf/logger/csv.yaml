# Also write metrics.csv, under logs/RUN/.
csv:
  _target_: tsr.training.loggers.CSV
