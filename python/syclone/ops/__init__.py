"""The operations of a function that `syclone.trace` calls.

ONNX's operators of opset 22 are here under their own names and in lower case:
`ops.Conv(x, w, pads=[1, 1, 1, 1])`, `ops.relu(x)`, `ops.top_k(x, [3], outputs=2)`. Operands may be
arrays or numbers, which become constants.
"""

import typing

from syclone.ops import lookup
from syclone.ops.basic import *
from syclone.ops.complex_numbers import *
from syclone.ops.linalg import *
from syclone.ops.recurrent import *
from syclone.ops.solvers import *
from syclone.ops.standard import *
from syclone.tracing.values import Value as Value

if not typing.TYPE_CHECKING:  # A type checker should still flag a name that is not defined.
    __getattr__ = lookup.find_operator
