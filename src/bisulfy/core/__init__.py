"""What every stage shares: bases, batches, errors, kernels and threads."""
