"""Cross-validates a window classifier."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, IntArray

FOLD_COUNT = 5


class HeldOutPredictions(NamedTuple):
    """The true class and the cross-validated prediction of each window. Class 0 is normal."""

    actual: IntArray
    predicted: IntArray


def predict_held_out(
    classes: IntArray,
    segment_indices: IntArray,
    predict: Callable[[BoolArray, BoolArray], IntArray],
) -> IntArray:
    """Return each window's class from `predict(train_mask, test_mask)`, with its fold held out.

    A class with at least `FOLD_COUNT` segments is split by segment, and any other into contiguous
    blocks. A class with a single window cannot be held out, and its prediction is -1.
    """
    folds = np.full(len(classes), -1)
    for class_index in np.unique(classes):
        window_indices = np.flatnonzero(classes == class_index)
        window_count = len(window_indices)
        ranks = np.unique(segment_indices[window_indices], return_inverse=True)[1]
        if ranks.max() + 1 >= FOLD_COUNT:
            folds[window_indices] = ranks % FOLD_COUNT
        elif window_count > 1:
            folds[window_indices] = np.arange(window_count) * FOLD_COUNT // window_count
    predicted = np.full(len(classes), -1)
    for fold in np.unique(folds[folds >= 0]):
        predicted[folds == fold] = predict(folds != fold, folds == fold)
    return predicted
