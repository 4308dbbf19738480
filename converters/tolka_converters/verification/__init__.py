"""Evidence that a model computes what its source does."""
