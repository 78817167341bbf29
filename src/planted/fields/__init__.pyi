from . import hierarchy as hierarchy
from . import perturbation as perturbation
from .planning import limit as limit
from .reconstruction import reconstruct as reconstruct
from .result import Reconstruction as Reconstruction
from .simulation import Observation as Observation
from .simulation import simulate as simulate
