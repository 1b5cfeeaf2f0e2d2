"""The numbers behind the compiler's choices. Those for streaming are in `_graph/growth.py`.

Costs are per element, in additions. Work is a rough count of processor cycles. Nothing here
depends on the number of threads, so neither does the order of any sum.
"""

# Storing or recomputing
SHARED_COST = 10  # a value with several users is stored from this cost on,
SHARED_READS = 3  # or if it reads this many arrays of its own size
REPEATS = 8  # a value that a broadcast repeats this often is stored
REPEATED_COST = 3  # from this cost on,
SCALAR_COST = 60  # or from this one if it is a single number, which is computed once for a tile
INLINE_NODES = 64  # the largest expression, which also bounds the compiler's recursion

# Passes
PASS_NODES = 320  # beyond these, a loop runs out of registers
PASS_ARRAYS = 24
JAMMED_COST = 32  # a loop that costs no more than this is bound by its loads
UNROLLED = 9  # the most elements of tiny trailing axes that are unrolled together
SHORT_AXIS = 32  # code never depends on the length of an axis that is longer
MERGE_WINDOW = 1024  # merging looks no further than this, so planning takes linear time

# Kernels
LANES = 16  # elements for each cycle of each operation, for estimates
TASK_WORK = 20_000  # the least that is worth handing to another thread
MATMUL_TASK_WORK = 60_000
TASKS = 8  # fusing may not leave a large kernel with fewer tasks than this
TILE_BYTES = 1 << 17  # what a tile's passes touch should stay in cache
MATMUL_TILE_BYTES = 1 << 20
TILE_WORK = 200_000  # a tile is also the unit of cancelling and of load balancing
MATMUL_TILE_WORK = 5_000_000
PASS_WORK = 1_500  # the least for one pass on one tile, to pay for its call
CONTIGUOUS_RUN = 256  # the shortest tile along the innermost axis
REUSED_RUN = 2048  # the longest, if every row reads the same data along it
MATMUL_GRAIN = (32, 64, 256)  # the shortest tile of rows, columns and terms

# Reductions across tasks keep a partial result for each
PARTIAL_BYTES = 1 << 24
PARTIAL_WORK = 2  # the least work for each byte of partial results, if threads need them,
SPARE_PARTIAL_WORK = 32  # and if they only shorten the sums
PARTIALS = 1024
