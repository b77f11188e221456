"""Our own model: kernel logistic regression on sequence at several scales."""

import lazy_loader

# Loaded on first use, so that predicting from a model file never imports scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
