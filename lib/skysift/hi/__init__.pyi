from . import sofia as sofia
from .finding import Found as Found
from .finding import find as find
from .sofia.parfile import read_sofia_settings as read_sofia_settings
from .sofia.settings import SofiaSettings as SofiaSettings
from .catalog import measure as measure
from .simulate import SimulatedCube as SimulatedCube
from .simulate import simulate_cube as simulate_cube
