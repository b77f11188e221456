"""Our own model: kernel logistic regression on sequence at several scales."""
