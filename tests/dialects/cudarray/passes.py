"""Forward and backward passes in buffers. Recorded on the NumPy back end, and kept as float32."""

import cudarray as ca
import numpy as np


def wave(*shape):
    return ca.array(np.sin(np.arange(np.prod(shape)) ** 2.0).reshape(shape).astype(ca.float_))


def single(**arrays):
    return {name: np.array(x, np.float32) for name, x in arrays.items()}


def case_strided_convolution():
    images, filters, layer = wave(2, 2, 6, 5), wave(3, 2, 3, 2), ca.nnet.ConvBC01((1, 0), (2, 2))
    maps = ca.ones(layer.output_shape(images.shape, 3, (3, 2)), ca.float_)
    layer.fprop(images, filters, maps)
    of_filters, of_images = ca.ones_like(filters), ca.ones_like(images)
    layer.bprop(images, filters, maps, to_imgs=False, filters_d=of_filters)
    layer.bprop(None, filters, maps, to_filters=False, imgs_d=of_images)
    return single(maps=maps, of_filters=of_filters, of_images=of_images)


def case_overlapping_pooling():
    found = {}
    # The NumPy back end drops the average's gradient in windows that start in the padding.
    for method, padding in ("max", (1, 1)), ("avg", (0, 0)):
        images, layer = wave(1, 2, 5, 4) - 2, ca.nnet.PoolB01((3, 2), padding, (2, 1), method)
        found[method] = pooled = layer.fprop(images)
        images *= -1
        found[method + "_d"] = layer.bprop((5, 4), wave(*pooled.shape))
    return single(**found)


def case_kinks_and_tails():
    x = ca.array(np.array([[-30, -1, 0, 2, 30]], ca.float_))
    names = "relu_d", "softplus", "softplus_d", "sigmoid_d", "tanh_d"
    return single(**{name: getattr(ca.nnet, name)(x, ca.empty_like(x)) for name in names})


def case_comparisons():
    x, hits = wave(2, 3), ca.zeros((2, 3), ca.bool_)
    ca.less(x, 0.3, hits)
    return {
        "seen": np.array(x >= 0),
        "is_bool": (x == x).dtype == ca.bool_,
        **single(kept=x * hits, share=ca.mean(x > 0, axis=0), least=ca.argmin(x, axis=1)),
    }


def case_numpy_reads_arrays():
    x, total = wave(3), np.ones(3)
    total += x
    np.copyto(total[:2], x[1:])
    return {
        "kinds": [type(np.exp(x)) is np.ndarray, np.isscalar(ca.dot(x, x))],
        **single(total=total, sum=np.sum(x), scaled=np.float32(2) * x),
    }
