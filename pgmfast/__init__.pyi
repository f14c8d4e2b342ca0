from .core.config import config as config
from .core.config import get_config as get_config
from .core.config import set_config as set_config
from .core.errors import ConvergenceWarning as ConvergenceWarning
from .core.errors import DataError as DataError
from .core.errors import DataWarning as DataWarning
from .core.errors import FormatError as FormatError
from .core.errors import ImpossibleEvidenceError as ImpossibleEvidenceError
from .core.errors import ModelError as ModelError
from .core.errors import PgmfastWarning as PgmfastWarning
from .core.errors import TooLargeError as TooLargeError
from .data.dataset import Dataset as Dataset
from .core.factor import Factor as Factor
from .density.histogram import HistogramDensity as HistogramDensity
from .density.kernel_density import KernelDensity as KernelDensity
from .density.knn_density import KNNDensity as KNNDensity
from .io.files import read_evidence as read_evidence
from .io.files import read_model as read_model
from .models.bayesian_network import BayesianNetwork as BayesianNetwork
from .models.cpt import CPT as CPT
from .models.evidence import Likelihood as Likelihood
from .models.ising import Ising as Ising
from .models.markov_network import MarkovNetwork as MarkovNetwork
from .models.noisy import NoisyMax as NoisyMax
from .models.noisy import NoisyOr as NoisyOr

__version__: str
