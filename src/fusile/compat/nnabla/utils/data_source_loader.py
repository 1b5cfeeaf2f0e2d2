"""Examples in files, and downloads, which are kept in nnabla's own folder and so are reused."""

import os
from typing import Any

import numpy as np

from fusile.compat._common import downloads, files
from fusile.compat.nnabla.utils.image_utils import imread


def get_data_home() -> str:
    folder = os.path.join(os.path.expanduser("~"), "nnabla_data")
    os.makedirs(folder, exist_ok=True)
    return folder


def download(
    url: str, output_file: Any = None, open_file: bool = True, allow_overwrite: bool = False
) -> Any:
    """A file that is there already is kept, unless `allow_overwrite`."""
    path = files.located(output_file) or os.path.join(get_data_home(), url.rpartition("/")[2])
    if allow_overwrite or not os.path.isfile(path):
        downloads.fetch(url, path)
    return open(path, "rb") if open_file else None


def load_npy(path: Any, shape: Any = None, normalize: bool = False) -> Any:
    """A file of pickled objects is refused."""
    array = np.load(files.located(path), allow_pickle=False)
    return array if shape is None else array.reshape(shape)


def load_image(file: Any, shape: Any = None, normalize: bool = False) -> Any:
    """As (channels, height, width). With `normalize` it is from 0 to 1."""
    picture = np.moveaxis(np.atleast_3d(imread(file)), 2, 0)
    if shape is not None and picture.shape != tuple(shape):
        raise ValueError(f"the picture has the shape {picture.shape}, not {tuple(shape)}")
    return picture / 255 if normalize else picture
