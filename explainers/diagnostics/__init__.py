"""From a finding to a fix: test a guess, trace it to training data, and stress the model."""
