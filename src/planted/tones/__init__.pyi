from .recording import track_tone as track_tone
from .result import Tone as Tone
from .simulation import simulate as simulate
