"""Each function's values, and its gradients under uneven weights."""

import nnabla as nn
import nnabla.functions as F
import numpy as np


def wave(*shape, phase=0.0, scale=1.0):
    """Distinct numbers between -scale and scale."""
    steps = np.arange(int(np.prod(shape)))
    return (scale * np.sin(1.7 * steps**1.1 + phase + 0.3)).reshape(shape).astype(np.float32)


def leaf(values, need_grad=True):
    return nn.Variable.from_numpy_array(np.asarray(values), need_grad=need_grad)


def probed(leaves, *results):
    """One array for each result: its shape, its elements, and then each leaf's gradient."""
    found = {}
    groups = [result if isinstance(result, tuple) else [result] for result in results]
    for k, y in enumerate(y for group in groups for y in group):
        y.forward()
        parts = [y.shape, y.d.copy()]
        for x in leaves:
            x.grad.zero()
        if leaves:
            y.backward(wave(*y.shape, phase=2))
        parts += [x.g for x in leaves]
        found[f"{k} {y.parent.name}"] = np.concatenate(list(map(np.ravel, parts))).astype("f")
    return found


def case_unary():
    x = leaf(wave(2, 3, scale=0.9))
    names = "tan sinh cosh asin acos atan asinh atanh erf sinc mish selu crelu celu softsign"
    names += " tanh_shrink log_softmax identity"
    return probed([x], F.acosh(x + 2), F.softplus(x, 3), *[getattr(F, n)(x) for n in names.split()])


def case_corners():
    x = leaf(np.float32([[-3, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, 6, 7]]))
    y = leaf(np.float32([[-3, 0, -1, 1, 0, 0, 1, 2, 2, 6, 8]]))
    unary = "relu6 hard_sigmoid hard_tanh leaky_relu elu ceil round binary_tanh binary_sigmoid"
    binary = "maximum2 minimum2 absolute_error huber_loss add_n"
    return probed(
        [x, y],
        *[getattr(F, name)(x) for name in unary.split()],
        *[getattr(F, name)(x, y) for name in binary.split()],
        F.sign(x, 0.25),
        F.max(F.stack(x, y), axis=0),
        F.max_pooling(F.stack(x, y, axis=1), (2, 1)),
        F.epsilon_insensitive_loss(x, y, 0.75),
        F.clip_by_value(x, y - 0.25, y + 0.25),
    )


def case_tests_and_indices():
    x, y = leaf(np.float32([[0, 1, 2], [np.inf, np.nan, -1]])), leaf(wave(2, 3).round())
    z, labels = leaf(wave(3, 4)), leaf([[3], [0], [1]], False)
    names = "equal not_equal greater_equal less_equal logical_and logical_xor"
    found = probed(
        [],
        *[getattr(F, name)(x, y) for name in names.split()],
        *[getattr(F, name + "_scalar")(x, 1) for name in names.split()],
        F.isnan(x),
        F.broadcast_to(z, z[:, 0], 0),
        F.reset_inf(F.reset_nan(x, 5), 6),
        F.max(z, axis=0, with_index=True),
        F.min(z, only_index=True),
        F.sort(z, axis=0, reverse=True, with_index=True),
        F.top_n_error(z, labels, n=2),
        F.binary_error(z, F.flip(z)),
        F.confusion_matrix(z, labels),
        F.one_hot(leaf([[1, 0], [0, 2]], False), (2, 3)),
        F.searchsorted(F.sort(z), z, right=True),
        F.arange(0, 5, 2),
        F.arange(3, -2, -1.5),
        F.arange(0, 1, 0.1),
        F.linspace(1, 2, 4),
    )
    index = F.max(z, axis=1, only_index=True)
    index.forward()
    return dict(found, index=index.d)


def case_reductions():
    x = leaf(wave(2, 3, 2))
    return probed(
        [x],
        F.prod(x, axis=1),
        F.mul_n(x, x + 2, x),
        F.sum(x, axis=-1),
        F.max(x, axis=(0, 2)),
        F.norm(x, 3, (1, 2), True),
        F.norm_normalization(x, 2, [1]),
        F.clip_by_norm(x, 1.1, axis=1),
        F.cumsum(x, 1, exclusive=True, reverse=True),
        F.cumprod(x, 1),
        F.top_k_data(x, 2),
        F.top_k_data(x, 2, abs=True, reduce=False),
        F.clip_grad_by_norm(x, 0.5, [1]),
        F.clip_grad_by_value(x, F.constant(-0.2, x.shape), F.constant(0.4, x.shape)),
    )


def case_movement():
    x, row = leaf(wave(2, 3, 4)), leaf(wave(3, phase=1))
    index = leaf([[2, 0], [1, 1]], False)
    return probed(
        [x, row],
        x[::-1, -1, 3:0:-2],
        x[None, ..., 1],
        x[[1, 0, 1]],
        x[[0, 1], [2, 0]],
        x[np.array([[True, False, True], [False, False, True]])],
        F.slice(x, (1, 1, None), (None, 9, -1)),
        F.flip(x, (0, 2)),
        F.shift(x, (1, -2)),
        F.shift(x, (2, -1), "reflect"),
        F.pad(x, (1, 2), "repeat"),
        F.tile(row, (2, 2)),
        F.gather(x, index, axis=2, batch_dims=1),
        F.embed(index, F.transpose(x, (1, 0, 2))),
        F.scatter_nd(row, [[0, 1, 1], [2, 0, 1]], shape=(2, 3)),
        F.scatter_add(x[0], index, x[1], axis=1),
        F.where(leaf([1, 0], False), x, x * x),
        F.matrix_diag(row),
        F.matrix_diag_part(x[:, :, :3]),
        F.trilu(x, 1),
        F.meshgrid(row, x[0, 0]),
    )


def case_products():
    x, y = leaf(wave(2, 3, 3)), leaf(wave(2, 3, 2, phase=1))
    return probed(
        [x, y],
        F.batch_inv(x),
        F.batch_det(x),
        F.batch_logdet(x),
        F.dot(x, y),
        F.dot(x[0], y[0, :, 0]) * 1,
        x[0] @ y[1],
        F.batch_matmul(x[:1], y),
        F.prelu(x, y[0, :, 0]),
        F.einsum(x, y, equation="bij,bjk->ik"),
    )


def case_the_matrix_product_operator():
    v, m, stack = leaf(wave(3)), leaf(wave(3, 3, phase=1)), leaf(wave(2, 3, 3, phase=2))
    products = [a @ b for a in (v, m, stack) for b in (v, m, stack)]
    return probed([v, m, stack], *map(F.identity, products))


def case_convolutions():
    x, w, b = leaf(wave(1, 4, 3, 4)), leaf(wave(4, 2, 2, 2, phase=1)), leaf(wave(4, phase=2))
    return probed(
        [x, w, b],
        F.convolution(x, w, b, pad=(1, 0), group=2),
        F.convolution(x[:, :, :2], w[..., 0], b, base_axis=2, stride=(2,)),
        F.deconvolution(x, w, b, stride=(2, 1), group=2, output_padding=(1, 0)),
        F.depthwise_deconvolution(x, w[:, 0], b[:2], divisor=2),
    )


def case_pooling():
    x = leaf(wave(1, 2, 5, 4))
    ragged = {"kernel": (3, 3), "stride": (2, 2), "ignore_border": False}
    return probed(
        [x],
        F.max_pooling(x, **ragged),
        F.max_pooling(x, pad=(1, 1), **ragged),
        F.average_pooling(x, **ragged),
        F.average_pooling(x, pad=(1, 1), **ragged),
        F.average_pooling(x, pad=(1, 1), including_pad=False, **ragged),
        F.sum_pooling(x, (2, 2), pad=(1, 0)),
        F.max_pooling(x, (2, 2, 2)),
        F.unpooling(x, (1, 2)),
    )


def case_resampling():
    x, theta = leaf(wave(1, 2, 3, 4)), leaf(wave(1, 2, 3, phase=1))
    grid = F.affine_grid(theta, (3, 2))
    return probed(
        [x, theta],
        F.interpolate(x, output_size=(5, 3), half_pixel=True),
        F.interpolate(x, scale=(1.5,)),
        F.interpolate(x, output_size=(5, 3), mode="nearest"),
        F.interpolate(x, output_size=(5, 7), mode="nearest", half_pixel=True),
        F.interpolate(x, output_size=(5, 7), mode="nearest", align_corners=True),
        F.interpolate(x, output_size=(5, 7), mode="nearest", half_pixel_for_nn=True),
        F.affine_grid(theta, (2, 3), align_corners=True),
        F.warp_by_grid(x, grid),
        F.warp_by_grid(x, grid, padding_mode="repeat", align_corners=True),
        F.warp_by_flow(x, x * 0.1),
    )


def case_losses():
    x, chances = leaf(wave(2, 3, 2, scale=3)), leaf(wave(2, 3, 2, phase=1) / 3 + 0.5)
    labels = leaf([[[2, -1]], [[0, 1]]], False)
    return probed(
        [x, chances],
        F.softmax_cross_entropy(x, labels, axis=1),
        F.categorical_cross_entropy(chances, labels, axis=1),
        F.binary_cross_entropy(F.sigmoid(x), chances),
        F.kl_multinomial(F.softmax(x), chances),
    )


def case_certain_mistakes():
    p = leaf(np.float32([[0, 1]]))
    return probed(
        [], F.binary_cross_entropy(p, 1 - p), F.categorical_cross_entropy(p, leaf([[0]], False))
    )


def case_spectra():
    x = leaf(wave(1, 12))
    return probed([x], F.stft(x, 6, 3, 8), F.stft(x, 4, 2, 4, "hamming", center=False))


def case_augmentation_that_changes_nothing():
    x = leaf(wave(2, 1, 3, 4))
    return probed([], F.image_augmentation(x), F.random_crop(x), F.random_shift(x, (0, 0)))


def case_settings_in_other_forms():
    x, w = leaf(wave(2, 2, 4, 4)), leaf(wave(1, 2, 2, 2, phase=1))
    mean, count = leaf(np.zeros(4, "f"), False), leaf(np.zeros(1, "f"), False)
    return probed(
        [x, w],
        F.convolution(x, w, pad=(1.0, 1.0), stride=(2.0, 2.0)),
        F.max_pooling(x, (2.0, 2.0), (2.0, 1.0)),
        F.mean_subtraction(x, mean, count, -1),
    )


def case_edges():
    x = leaf(wave(1, 2, 3, 3))
    found = probed(
        [x],
        F.interpolate(x, output_size=(1, 2), half_pixel=True),
        F.interpolate(x, output_size=(2, 1), half_pixel=True, mode="nearest"),
        F.global_average_pooling(F.reshape(x, (1, 2, 9))),
    )
    return dict(found, **probed([], F.one_hot(leaf([[0, 3], [-3, 1], [1, -1]], False), (2, 3))))


def case_the_odds_of_a_choice_have_a_gradient():
    x, odds = leaf(wave(1, 3)), leaf(np.float32([[0, 1, 0]]))
    return probed([x, odds], F.random_choice(x, odds, (2,)))
