from .inference import communities as communities
from .limits import limit as limit
from .result import Communities as Communities
from .simulation import Simulation as Simulation
from .simulation import simulate as simulate
