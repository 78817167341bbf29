"""`regress` behind scikit-learn's interface, for pipelines and cross-validation."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from planted.regression.fit import regress
from planted.regression.labels import Classification
from planted.replica.priors import Prior

_MOST_REPEATED_CELLS = 10_000_000


class _Estimator(BaseEstimator):
    result_: Any

    def __init__(
        self, *, prior: Prior | None = None, keep: Any = None, fit_intercept: bool = True
    ) -> None:
        self.prior = prior
        self.keep = keep
        self.fit_intercept = fit_intercept

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: Any, channel: str) -> Self:
        if weights is not None and np.shape(weights := np.asarray(weights, float)) == y.shape:
            # To scikit-learn, whole weights are repeated rows.
            whole = np.all((weights % 1 == 0) & (weights >= 0))
            if whole and 0 < weights.sum() * X.shape[1] <= _MOST_REPEATED_CELLS:
                X, y, weights = *(np.repeat(a, weights.astype(int), axis=0) for a in (X, y)), None
        options = {"prior": self.prior, "keep": self.keep, "intercept": self.fit_intercept}
        if self.keep is not None:
            names = list(getattr(self, "feature_names_in_", []))
            given = [self.keep] if isinstance(self.keep, str | int) else self.keep
            options["keep"] = [names.index(name) if name in names else name for name in given]
        fit = self.result_ = regress(X, y, channel=channel, weights=weights, **options)
        if isinstance(fit, Classification):
            self.coef_, self.coef_sd_, self.inclusion_, self.intercept_ = fit.by_label()
        else:
            self.coef_, self.coef_sd_, self.inclusion_ = (
                fit.table[name].to_numpy(copy=True) for name in ("mean", "sd", "inclusion")
            )
            self.intercept_ = fit.summary["intercept"]
        return self

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=float)


class VAMPRegressor(RegressorMixin, _Estimator):
    """Linear regression. Fitting sets ``coef_``, ``coef_sd_`` and ``inclusion_``."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the coefficients, their sparsity and the noise."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        return self._fit(X, y, sample_weight, "linear")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The expected y, and with `return_std` the sd of a new y about it."""
        X = self._rows(X)
        return self.result_.predict(X, return_std=return_std)


class VAMPClassifier(ClassifierMixin, _Estimator):
    """Logistic regression, with the attributes of `VAMPRegressor`: for more than two classes, a
    row of each for every class against the average of all."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the coefficients and their sparsity."""
        X, y = validate_data(self, X, y, ensure_min_samples=3)
        check_classification_targets(y)
        labels, index = np.unique(y, return_inverse=True)
        self._fit(X, index, sample_weight, "logistic")
        self.classes_ = labels[self.result_.summary["classes"]]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class, or for more classes the log probability of each."""
        X = self._rows(X)
        return self.result_.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, at the posterior mean of the coefficients."""
        scores = self.decision_function(X)
        return np.exp(scores) if scores.ndim == 2 else expit(np.outer(scores, [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
