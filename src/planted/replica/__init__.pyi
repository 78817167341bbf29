from .trick import Continuation as Continuation
from .trick import continuation as continuation
