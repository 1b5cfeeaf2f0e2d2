"""The iterators over files."""

from typing import Any

import numpy as np

from fusile.compat._common import missing
from fusile.compat.mxnet import _datasets
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.io._batches import NDArrayIter

# These change how fast batches come, or in which random order.
_HARMLESS = ["preprocess_threads", "prefetch_buffer", "verbose", "silent", "ctx", "device_id"]
_HARMLESS += ["seed", "seed_aug", "shuffle_chunk_size", "shuffle_chunk_seed", "input_shape"]


def _pop(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _refuse_others(function: str, options: dict[str, Any], **neutral: Any) -> None:
    """An option that is left must have the value that turns it off, which is mostly 0."""
    _pop(options, *_HARMLESS)
    given = {name: (x or 0, neutral.get(name, 0)) for name, x in options.items()}
    missing.options(f"mxnet.io.{function}", **given)


def MNISTIter(
    image: str = "./train-images-idx3-ubyte",
    label: str = "./train-labels-idx1-ubyte",
    batch_size: int = 128,
    shuffle: bool = True,
    flat: bool = False,
    num_parts: int = 1,
    part_index: int = 0,
    **options: Any,
) -> NDArrayIter:
    """It shuffles once, and drops a short last batch."""
    pictures, labels = _datasets.read_idx(image), _datasets.read_idx(label)
    rows = np.array_split(np.arange(len(labels)), num_parts)[part_index]
    if shuffle:
        np.random.default_rng(options.get("seed", 0)).shuffle(rows)
    shape, names = (
        (-1,) if flat else (1, *pictures.shape[1:]),
        _pop(options, "data_name", "label_name"),
    )
    _refuse_others("MNISTIter", options, dtype="float32")
    data = pictures[rows].reshape(len(rows), *shape) / np.float32(256)
    return NDArrayIter(data, labels[rows], batch_size, last_batch_handle="discard", **names)


def CSVIter(
    data_csv: str,
    data_shape: Any,
    label_csv: str | None = None,
    label_shape: Any = (1,),
    batch_size: int = 1,
    round_batch: bool = True,
    dtype: Any = "float32",
    **options: Any,
) -> NDArrayIter:
    def table(path: str, shape: Any) -> Any:
        rows = np.loadtxt(path, dtype or "float32", delimiter=",", ndmin=2, encoding="utf-8-sig")
        return nd.array(rows.reshape(len(rows), *np.atleast_1d(shape)), dtype=rows.dtype)

    names, data = _pop(options, "data_name", "label_name"), table(data_csv, data_shape)
    _refuse_others("CSVIter", options)
    label = table(label_csv, label_shape) if label_csv else nd.zeros((len(data), 1))
    label = label.reshape(-1) if label.shape[1:] == (1,) else label
    return NDArrayIter(data, label, batch_size, **names)


def ImageRecordIter(
    path_imgrec: str,
    data_shape: Any,
    batch_size: int,
    resize: int = -1,
    rand_crop: bool = False,
    rand_mirror: bool = False,
    mirror: bool = False,
    pad: int = 0,
    fill_value: int = 255,
    scale: float = 1,
    inter_method: int = 1,
    round_batch: bool = True,
    **options: Any,
) -> Any:
    from fusile.compat.mxnet import image  # whose iterator is built on this package

    mean, std = (
        np.array([options.pop(f"{kind}_{colour}", default) for colour in "rgb"])[: data_shape[0]]
        for kind, default in (("mean", 0), ("std", 1))
    )
    steps = image.CreateAugmenter(
        data_shape,
        rand_crop=rand_crop,
        rand_mirror=rand_mirror and not mirror,
        mean=mean,
        std=std / scale,
        inter_method=inter_method,
        **_pop(options, "brightness", "contrast", "saturation", "pca_noise"),
    )
    if options.pop("random_resized_crop", False):
        area = options.pop("min_random_area", 1), options.pop("max_random_area", 1)
        most, least = options.pop("max_aspect_ratio", 0), options.pop("min_aspect_ratio", None)
        ratio = (1 - most, 1 + most) if least is None else (least, most)
        steps[0] = image.RandomSizedCropAug(data_shape[:0:-1], area, ratio, inter_method)
    before = [image.ResizeAug(resize, inter_method)] * (resize > 0)
    before += [lambda x: image.copyMakeBorder(x, pad, pad, pad, pad, value=fill_value)] * (pad > 0)
    own = _pop(options, "label_width", "path_imglist", "path_imgidx", "shuffle", "part_index")
    own |= _pop(options, "num_parts", "data_name", "label_name")
    neutral = dict.fromkeys(["max_random_scale", "min_random_scale"], 1)
    _refuse_others("ImageRecordIter", options, dtype="float32", **neutral)
    steps = before + steps + [image.HorizontalFlipAug(1)] * bool(mirror)
    return image.ImageIter(batch_size, data_shape, path_imgrec=path_imgrec, aug_list=steps, **own)
