"""Profiling with a scikit-learn classifier in the place of Gaussian templates."""

import ast
import warnings
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np

#: Short names: the module, the class and its parameters.
CLASSIFIERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "mlp": (
        "neural_network",
        "MLPClassifier",
        {"hidden_layer_sizes": (64, 32), "learning_rate_init": 0.003, "tol": 0.002, "n_iter_no_change": 4},
    ),
    "logistic": ("linear_model", "LogisticRegression", {}),
    "forest": ("ensemble", "RandomForestClassifier", {"min_samples_leaf": 10}),
    "boosting": ("ensemble", "HistGradientBoostingClassifier", {"max_iter": 40, "max_depth": 3}),
    "svm": ("svm", "SVC", {}),
    "knn": ("neighbors", "KNeighborsClassifier", {"n_neighbors": 25}),
    "naive-bayes": ("naive_bayes", "GaussianNB", {}),
}
_HELD_OUT = 5
#: The powers to which a classifier's odds may be raised. With 0 it is not believed at all.
_POWERS = np.append(0, np.geomspace(1 / 64, 4, 25))
#: This share of the prior is mixed in, so that one confident mistake cannot rule out the key.
_FLOOR = 1e-3


def make_classifier(chosen: Any) -> Any:
    """From an estimator, a short name or a class of scikit-learn. A name may be called: `svm(C=10)`."""
    from sklearn.base import clone, is_classifier

    estimator = _parse(chosen) if isinstance(chosen, str) else chosen
    try:
        # Both ask a classifier that is made of others about those too.
        estimator = clone(estimator) if is_classifier(estimator) else None
    except (AttributeError, TypeError, RuntimeError):
        estimator = None
    if estimator is None:
        raise ValueError(
            f"{chosen!r:.80} is no scikit-learn classifier, or lacks the ones that it is made of"
        )
    unseeded = (name for name, value in estimator.get_params().items() if value is None)
    return estimator.set_params(**{name: 0 for name in unseeded if name.split("__")[-1] == "random_state"})


def _parse(written: str) -> Any:
    from sklearn.utils import all_estimators

    name, bracket, rest = written.partition("(")
    try:
        call = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        given = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError):
        raise ValueError(
            f"write a classifier's parameters as in svm(C=10), not as in {written:.80}"
        ) from None
    if name in CLASSIFIERS:
        module, kind, defaults = CLASSIFIERS[name]
        return getattr(import_module(f"sklearn.{module}"), kind)(**defaults).set_params(**given)
    if name not in (classes := dict(all_estimators("classifier"))):
        known = f"{', '.join(CLASSIFIERS)}, and scikit-learn's classes, such as ExtraTreesClassifier"
        raise ValueError(f"there is no classifier {name!r:.80}; there are {known}")
    try:
        return classes[name](**given)
    except TypeError as error:
        raise ValueError(str(error)) from None


@dataclass
class Classifier:
    """A fitted classifier with the methods of `Templates`."""

    estimator: Any
    origin: np.ndarray
    scales: np.ndarray
    #: Pairs of columns whose centred products are further features.
    pairs: np.ndarray
    prior: np.ndarray
    power: float = 1.0

    @classmethod
    def fit(cls, estimator: Any, traces: np.ndarray, classes: np.ndarray, pairs: np.ndarray) -> Self:
        """Every fifth trace is held out, and shows how far the classifier's confidence can be believed."""
        from sklearn.base import clone
        from sklearn.exceptions import ConvergenceWarning

        origin, deviations = traces.mean(axis=0, dtype=np.float64), traces.std(axis=0, dtype=np.float64)
        prior, held = np.bincount(classes) / len(classes), np.arange(len(classes)) % _HELD_OUT == 0
        if len(np.unique(classes[~held])) < 2:
            raise ValueError("profiling needs more traces, of at least two classes")
        fitted = cls(clone(estimator), origin, 1 / np.where(deviations > 0, deviations, 1), pairs, prior)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            fitted.estimator.fit(fitted._features(traces[~held]), classes[~held])
        odds = fitted.project(traces[held])
        true = odds[np.arange(len(odds)), classes[held]]
        fits = [np.sum(power * true - np.log(np.exp(power * odds) @ prior)) for power in _POWERS]
        fitted.power = float(_POWERS[np.argmax(fits)])
        return fitted

    @property
    def dimensions(self) -> int:
        return len(self.origin) + len(self.pairs)

    def project(self, traces: np.ndarray) -> np.ndarray:
        """Traces × classes: log-likelihoods, up to a constant for each trace."""
        shares = np.zeros((len(traces), len(self.prior)))
        # Some classifiers divide by the variance of a class that has none.
        with np.errstate(all="ignore"):
            shares[:, self.estimator.classes_] = np.nan_to_num(self._probabilities(self._features(traces)))
        return self.power * np.log((1 - _FLOOR) * shares / self.prior + _FLOOR)

    def of_projected(self, projected: np.ndarray) -> np.ndarray:
        return projected.copy()

    def _features(self, traces: np.ndarray) -> np.ndarray:
        values = (traces - self.origin) * self.scales
        return np.hstack([values, values[:, self.pairs[:, 0]] * values[:, self.pairs[:, 1]]]).astype(
            np.float32
        )

    def _probabilities(self, features: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        estimator = self.estimator
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(features)
        if hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(features)
            scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
            if scores.shape[1] == len(estimator.classes_):
                return softmax(scores, axis=1)
        return estimator.predict(features)[:, None] == estimator.classes_
