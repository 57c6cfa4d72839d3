"""Loading checkpoints, published weights and user-defined model classes."""
