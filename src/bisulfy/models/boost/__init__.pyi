from .classifier import BoostClassifier as BoostClassifier
