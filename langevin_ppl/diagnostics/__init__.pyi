from .bias import Bias as Bias
from .diagnosis import Diagnosis as Diagnosis
from .problem import Problem as Problem
from .verdict import diagnose_arrays as diagnose_arrays
