"""Prediction files, lined up with their tasks. A column or a pairing in doubt is refused."""

from sqlverdict.tasks.predictions.answers import Prediction
from sqlverdict.tasks.predictions.files import read_predictions, read_samples

__all__ = ["Prediction", "read_predictions", "read_samples"]
