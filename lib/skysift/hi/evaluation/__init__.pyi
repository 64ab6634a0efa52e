from .matching import match as match
from .scores import Matches as Matches
from .scores import pool as pool
