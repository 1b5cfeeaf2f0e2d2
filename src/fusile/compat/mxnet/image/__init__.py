"""Pictures, as arrays of shape (height, width, channels). The work is done on the host.

_pixels      decoding, resizing and cropping
_augmenters  random changes for training
_iterator    batches of pictures from records or files
"""

import sys

from fusile.compat._common import paths
from fusile.compat.mxnet._interfaces import classic
from fusile.compat.mxnet.image import _pixels
from fusile.compat.mxnet.image._augmenters import *  # noqa: F403
from fusile.compat.mxnet.image._iterator import ImageIter as ImageIter
from fusile.compat.mxnet.image._pixels import *  # noqa: F403

globals().update({name: classic(getattr(_pixels, name)) for name in _pixels.__all__})
paths.provide(sys.modules[__name__], sys.modules[__name__], "image")
