"""`nnabla.utils`.

data_source              sources of examples
data_iterator            batches of them
download                 files from the web, kept in a folder
image_utils              reading, writing and resizing pictures
learning_rate_scheduler  rates as functions of the step
save                     writes networks and parameters as an nnp file
nnp_graph                builds graphs from one
"""

from fusile.compat.nnabla.utils import data_source, download

data_source_implements, data_source_loader = data_source, download
