"""Full-batch logistic regression on dense vectors and on sparse word indicators."""
