"""Every private name of scikit-learn that the package uses, so that an upgrade touches one file."""

from sklearn.base import _fit_context as fit_context
from sklearn.metrics.pairwise import _VALID_METRICS as PAIRWISE_METRICS
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads as effective_n_threads
from sklearn.utils._param_validation import (
    Interval,
    Options,
    StrOptions,
    make_constraint,
    validate_params,
)
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "PAIRWISE_METRICS",
    "Interval",
    "Options",
    "StrOptions",
    "check_sample_weight",
    "effective_n_threads",
    "fit_context",
    "make_constraint",
    "validate_params",
]
