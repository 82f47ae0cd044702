# Optuna's TPE sampler and median pruner, for the best trainer.monitor.
params: null
n_trials: 20
seed: 0
startup_trials: 5  # drawn at random, and finished before any trial is pruned
prune: true
prune_after: 0.25  # the share of its epochs that every trial gets
