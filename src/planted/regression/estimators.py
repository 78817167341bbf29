"""`regress` behind scikit-learn's interface, for pipelines and cross-validation."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from planted.core.errors import PlantedError
from planted.regression.fit import regress
from planted.replica.priors import Prior


class _Estimator(BaseEstimator):
    def __init__(self, *, prior: Prior | None = None, fit_intercept: bool = True) -> None:
        self.prior = prior
        self.fit_intercept = fit_intercept

    def _fit(self, X: np.ndarray, y: np.ndarray, channel: str) -> Self:
        self.result_ = regress(
            X, y, prior=self.prior, channel=channel, intercept=self.fit_intercept
        )
        self.coef_, self.coef_sd_, self.inclusion_ = (
            self.result_.table[name].to_numpy(copy=True) for name in ("mean", "sd", "inclusion")
        )
        self.intercept_ = self.result_.summary["intercept"]
        return self

    def _predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=float) @ self.coef_ + self.intercept_


class VAMPRegressor(RegressorMixin, _Estimator):
    """Sparse linear regression. Fitting sets ``coef_``, ``coef_sd_`` and ``inclusion_``."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the coefficients, their sparsity and the noise."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        return self._fit(X, y, "linear")

    def predict(self, X: Any) -> np.ndarray:
        """The expected y."""
        return self._predictor(X)


class VAMPClassifier(ClassifierMixin, _Estimator):
    """Sparse logistic regression for two classes, with the attributes of `VAMPRegressor`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the coefficients and their sparsity."""
        X, y = validate_data(self, X, y, ensure_min_samples=3)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise PlantedError("Only binary classification is supported. Use OneVsRestClassifier.")
        self.classes_, index = np.unique(y, return_inverse=True)
        return self._fit(X, index, "logistic")

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class, at the posterior mean of the coefficients."""
        return self._predictor(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, at the posterior mean of the coefficients."""
        return expit(np.outer(self._predictor(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class."""
        second = self._predictor(X) > 0
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
