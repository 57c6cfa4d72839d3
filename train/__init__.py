"""`python -m train`: fit, validate and test classifiers and the example detector."""
