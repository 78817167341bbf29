from .learned import Operator as Operator
from .online import ParticleFlow as ParticleFlow
from .streaming import Stream as Stream
from .streaming import stream as stream
from .training import train as train
