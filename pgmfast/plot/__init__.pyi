from .densities import density as density
from .fits import history as history
from .fits import profiles as profiles
from .grids import lattice as lattice
from .grids import table as table
from .networks import network as network
