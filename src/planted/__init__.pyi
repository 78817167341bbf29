from . import transfer as transfer
from .core.errors import PlantedError as PlantedError
from .core.result import Result as Result
from .core.version import __version__ as __version__
from .files.table import read_table as read_table
from .loading import load as load
