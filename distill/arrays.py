"""Names for the array types that the parts pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

# What a part saves in a checkpoint: nested dicts and lists of arrays and JSON values.
Tree = dict[str, Any]
