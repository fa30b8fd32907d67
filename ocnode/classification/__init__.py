"""Classifying images and CT with neural ODEs whose weights and steps have separate grids."""

from ocnode.classification.classifier import Classifier
from ocnode.classification.objective import FocalLoss

__all__ = ["Classifier", "FocalLoss"]
