from .limits import Limit as Limit
from .limits import limit as limit
from .live import LiveTracker as LiveTracker
from .result import Tracks as Tracks
from .scoring import score as score
from .simulation import Scene as Scene
from .simulation import simulate as simulate
from .tracker import track as track
