from .estimators import VAMPClassifier as VAMPClassifier
from .estimators import VAMPRegressor as VAMPRegressor
from .extrapolation import LearningCurve as LearningCurve
from .extrapolation import learning_curve as learning_curve
from .fit import regress as regress
from .labels import Classification as Classification
from .result import Regression as Regression
