"""Collectives over MPI that can be differentiated and compiled, and data-parallel gradients.

Every rank runs the same program. A gradient on a rank is that of the *sum over all ranks* of the differentiated
function's result, with respect to this rank's own arguments.
"""

from tidu.distributed._collectives import all_gather, all_reduce, broadcast, reduce_scatter, shift
from tidu.distributed._data_parallel import data_parallel

__all__ = ["all_gather", "all_reduce", "broadcast", "data_parallel", "reduce_scatter", "shift"]
