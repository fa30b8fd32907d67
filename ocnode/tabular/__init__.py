"""Classifying or regressing a column of a table."""

from ocnode.tabular.predictor import Predictor

__all__ = ["Predictor"]
