"""What is learnt. A task brings its model, batches, loss and metrics, and the rest of tsr serves any task."""
