"""Linear algebra of Gaussian processes, on plain tensors."""
