"""`nnabla.utils`.

data_source              sources of examples
data_iterator            batches of them
data_source_loader       downloads, and examples in files
image_utils              reading, writing and resizing pictures
learning_rate_scheduler  rates as functions of the step
profiler                 times a graph and its functions
save                     writes networks and parameters as an nnp file
nnp_graph                builds graphs from one
"""

from fusile.compat.nnabla.utils import data_source, data_source_loader

data_source_implements, download = data_source, data_source_loader
