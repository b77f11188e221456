"""Encodings, classifiers and folds, as scikit-learn estimators and splitters."""
