"""Training: optimizers, the trainer, the loop over epochs, and checkpoints."""
