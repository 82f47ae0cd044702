"""One run: checking its config, training it, resuming it and reproducing it."""
