"""Every private name of scikit-learn that the package uses, so that an upgrade touches one file."""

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
    "Interval",
    "MetricNames",
    "Options",
    "StrOptions",
    "check_sample_weight",
    "effective_n_threads",
    "make_constraint",
    "validate_params",
]


class MetricNames(StrOptions):
    """The given names, and those of `sklearn.metrics`, which is imported only for another value."""

    options: set[str]

    def is_satisfied_by(self, val: object) -> bool:
        if not super().is_satisfied_by(val):
            from sklearn.metrics.pairwise import _VALID_METRICS

            # It still lists one that SciPy has dropped.
            self.options = self.options.union(_VALID_METRICS) - {"wminkowski"}
        return bool(super().is_satisfied_by(val))
