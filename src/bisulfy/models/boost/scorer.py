"""The fitted form of `boost`: a few arrays, and the arithmetic that predicts from them."""

from dataclasses import dataclass

import numpy as np

from bisulfy.core.arrays import Bytes
from bisulfy.models.boost.features import describe
from bisulfy.models.boost.kernels import Singles


@dataclass(frozen=True)
class Scorer:
    """Log odds as a weighted sum of a flank's features and of its likeness to some landmarks.

    Likeness is judged on the first features, as many as there are `scales`.
    """

    # The least and the most of each feature in training, beyond which nothing was learned.
    limits: Singles
    centre: Singles
    weights: Singles
    scales: Singles
    landmarks: Singles
    landmark_weights: Singles
    intercept: Singles

    def log_odds(self, codes: Bytes) -> Singles:
        """Give the log odds of the second class for each row of base codes."""
        features = np.hstack([family.values for family in describe(codes)])
        features.clip(*self.limits, out=features)
        features -= self.centre
        return self.weigh(features)

    def weigh(self, centred: Singles) -> Singles:
        """Give the log odds for rows of features from which `centre` has been taken."""
        alike = likeness(centred[:, : len(self.scales)] * self.scales, self.landmarks)
        return centred @ self.weights + alike @ self.landmark_weights + self.intercept


def likeness(points: Singles, landmarks: Singles) -> Singles:
    """Give the Gaussian kernel of each point with each landmark."""
    exponent: Singles = points @ landmarks.T
    exponent -= np.einsum("ij,ij->i", points, points)[:, None] / 2
    exponent -= np.einsum("ij,ij->i", landmarks, landmarks) / 2
    np.exp(exponent, out=exponent)
    return exponent
