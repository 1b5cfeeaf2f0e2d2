"""Each function's values, gradients and second derivatives."""

import chainer
import chainer.distributions as D
import chainer.functions as F
import numpy as np


def draw(*shape, seed=0):
    return np.random.RandomState(seed + sum(shape)).uniform(-1, 1, shape)


def ints(*values):
    return np.array(values, np.int32)


def flat(parts):
    """Shapes, and values that are projected so that the recording stays small."""
    numbers = []
    for part in parts:
        if part is not None:
            array = chainer.as_array(part)
            numbers += [array.ndim, *array.shape, (array * draw(*array.shape, seed=7)).sum()]
    return np.array(numbers, float)


def derivatives(function, shapes, twice):
    xs = [chainer.Variable(draw(*shape, seed=k)) for k, shape in enumerate(shapes)]
    ys = function(*xs)
    ys = list(ys) if isinstance(ys, (tuple, list)) else [ys]
    total = sum(F.sum(F.sin(y + draw(*y.shape))) for y in ys if y.dtype.kind == "f")
    slopes = chainer.grad([total], xs, enable_double_backprop=twice)
    if twice:
        slopes += chainer.grad([sum(F.sum(g * g) for g in slopes if g is not None)], xs)
    return flat(ys + slopes)


def table(shapes, twice=True, **functions):
    with chainer.using_config("type_check", False):  # some of the checks insist on float32
        return {name: derivatives(f, shapes, twice) for name, f in functions.items()}


def case_activations_and_elementwise_maths():
    names = """absolute arccos arcsin arctan arctanh cos cosh crelu elu erf erfc exp expm1
        hard_sigmoid leaky_relu log1p log_softmax ndtr relu selu sigmoid sin sinh softmax softplus
        square tan tanh normalize batch_l2_norm_squared cumsum cumprod prod logsumexp"""
    return table(
        [(2, 4, 3)],
        **{name: getattr(F, name) for name in names.split()},
        roots=lambda x: [f(x + 2) for f in (F.log, F.log2, F.log10, F.sqrt, F.rsqrt)],
        steps=lambda x: [x * f(3 * x) for f in (F.ceil, F.floor, F.fix, F.sign)],
        clipped=lambda x: [F.clipped_relu(x, 0.5), F.relu6(9 * x), F.clip(x, -0.2, 0.4)],
        sharp=lambda x: F.softplus(x, 3.0),
        maxout=lambda x: F.maxout(x, 2),
        prelu=lambda x: [F.prelu(x, x[0, :, 0]), F.prelu(x, x[0, 0, 0]), F.swish(x, x[1])],
        extremes=lambda x: [F.max(x, (0, 2)), F.min(x, 1, True), F.argmin(x), F.argmax(x, 2)],
        averages=lambda x: [F.average(x, 1, x[0, :, 0] + 2), F.mean(x, weights=x + 2), x.mean(0)],
        tails=lambda x: [F.log(F.erfc(x + 9)), F.log(F.ndtr(x - 9))],
        gammas=lambda x: F.lgamma(x + 2),
        at_zero=lambda x: [f(x - x.array) for f in (lambda z: F.elu(z, 0.5), F.selu)],
        tied=lambda x: F.maxout(x - x.array, 2),
        leaking=lambda x: F.rrelu(x, r=abs(x.array), return_r=True),
        sum_to=lambda x: F.sum_to(x, (4, 1)),
    )


def case_maths_of_several_inputs():
    return table(
        [(2, 3, 3), (2, 3, 3)],
        **{name: getattr(F, name) for name in ("arctan2", "fmod", "maximum", "minimum", "add")},
        operators=lambda a, b: [2 / (a + 3), (b + 2) ** a, 2**a, -a @ b, draw(3) - a, abs(b)],
        between=lambda a, b: F.linear_interpolate(a, b, a * b),
        aligned=lambda a, b: [F.scale(a, b[0, 0]), F.bias(a, b[0, 0], 2), F.bias(a, b[:, 0], 0)],
        products=lambda a, b: [F.matmul(a, b, True, True), F.matmul(a[0, 0], b[0, 0])],
        columns=lambda a, b: F.batch_matmul(a[:, 0], b[:, 1], transb=True),
        contractions=lambda a, b: [F.einsum("bij,bkj->ik", a, b), F.tensordot(a[0], b[1], 1)],
        numbered=lambda a, b: [F.einsum(a, [0, 1, 2], b[0], [2, 3], *out) for out in ([], [[3]])],
        matrices=lambda a, b: [F.det(a[0]), F.batch_det(a), F.inv(b[0]), F.batch_inv(b)],
    )


def case_shapes():
    return table(
        [(2, 4, 2, 2)],
        axes=lambda x: [F.rollaxis(x, 2), F.rollaxis(x, 0, 3), F.moveaxis(x, (0, 1), (-1, 0))],
        flips=lambda x: [F.flip(x, 2), F.fliplr(x), F.flipud(x), F.diagonal(x, 1)],
        methods=lambda x: [x.reshape(-1, 4).T, x.transpose((1, 0, 3, 2)), x.reshape([32])],
        stacks=lambda x: [f(list(x[..., 0, 0])) for f in (F.hstack, F.vstack, F.dstack, F.stack)],
        depth=lambda x: [F.depth2space(x, 2), F.space2depth(x, 2)],
        repeats=lambda x: [F.repeat(x, (1, 2), 0), F.repeat(x, 2), F.tile(x, 2)],
        pad=lambda x: [F.pad(x, 1, "constant"), F.pad(x[0, 0], ((0, 1), (2, 0)), "constant")],
        sides=lambda x: F.pad(x[0, 0], (1, 2), "constant", constant_values=((1, 2), (3, 4))),
        listed=lambda x: [x[[1, 0]], x[[[1, 0], [3, 2]]], x[[ints(1, 0), slice(2)]]],
        permutate=lambda x: [F.permutate(x, ints(1, 3, 0, 2), 1, inv) for inv in (False, True)],
        split=lambda x: [*F.split_axis(x, ints(0, 3), 1), F.split_axis(x, 1, 0, False)],
        scatter=lambda x: F.scatter_add(x, ([1, 1], slice(0, 2)), x[:, 2:]),
        padded=lambda x: F.pad_sequence([x[0, :1], x[1], x[0, 2:]], 5, -1),
        transposed=lambda x: F.transpose_sequence([x[1], x[0, 2:], x[0, :1]]),
        indexed=lambda x: [x[ints(1, 1), 2:], x[x.array > 0], x[None, ..., -1], F.copy(x, -1)],
        forget=lambda x: F.identity(x) * F.cast(x, "d"),
    )


def case_convolutions():
    return {
        **table(
            [(2, 4, 5, 6), (4, 2, 3, 2), (4,)],
            covering=lambda x, W, b: F.convolution_2d(x, W, b, (2, 3), 1, True, groups=2),
            dilated=lambda x, W, b: F.dilated_convolution_2d(x[:, :2], W, b, 1, 2, 2),
            one=lambda x, W, b: F.convolution_1d(x[:, :2, 0], W[..., 0], b, 2, 1),
            three=lambda x, W, b: F.convolution_3d(x[:, None], W[:, None], b, 2),
            depthwise=lambda x, W, b: F.depthwise_convolution_2d(x[:, :2], W[:2], b, 2, 1),
            transposed=lambda x, W, b: F.deconvolution_2d(x, W, b, 2, 1, dilate=2, groups=2),
            larger=lambda x, W, b: F.deconvolution_2d(x, W, None, 2, 1, (10, 11)),
            smaller=lambda x, W, b: F.deconvolution_2d(x, W, None, 2, 1, (8, 9)),
            along_one=lambda x, W, b: F.deconvolution_nd(x[:, :, 0], W[..., 0], b[:2], 3),
            im2col=lambda x, W, b: F.im2col(x, (2, 3), 2, 1, True, (2, 1)),
            embedded=lambda x, W, b: F.embed_id(ints(3, 9, 0, 3), W[:, 0, :, 0], 9),
        ),
        **table(
            [(2, 3, 5, 6), (4, 2, 2, 3, 3, 2), (4, 2, 2)],
            twice=False,
            local=lambda x, W, b: F.local_convolution_2d(x, W, b, (2, 3)),
        ),
    }


def case_products_of_mixed_dtypes():
    x, W = draw(2, 2, 3, 3).astype("f"), draw(2, 2, 3, 3)
    found = {"matmul": F.matmul(x, W), "tensordot": F.tensordot(x[0, 0], W[0, 0])}
    for name, a, b in ("narrow", x, W), ("wide", W, x):
        found[name + ".linear"] = F.linear(a, b.reshape(2, -1))
        found[name + ".convolution"] = F.convolution_2d(a, b)
        found[name + ".deconvolution"] = F.deconvolution_2d(a, b)
    return {name: y.array for name, y in found.items()}


def case_sparse_products():
    def products(a, b):
        sparse = chainer.utils.to_coo(a.array.clip(0), 5)
        sparse.data = sparse.data * F.sum(a)
        return [
            F.sparse_matmul(sparse, b, transb=True),
            F.sparse_matmul(sparse, b, transa=True),
            F.sparse_matmul(b, sparse, transb=True),
            F.sparse_matmul(b, sparse, transa=True),
            sparse.to_dense(),
        ]

    single, batch = (table([shape, shape], y=products) for shape in [(3, 4), (2, 3, 4)])
    return {"single": single["y"], "batch": batch["y"]}


def unpooled(x):
    y, places = F.max_pooling_2d(x, 2, return_indices=True)
    return F.upsampling_2d(y, places, 2, outsize=x.shape[2:]), places


def case_pooling_and_resampling():
    boxes = np.array([[0, 1, 1, 9, 7], [1, 4, 0, 14, 12], [1, 2, 2, 2, 2]], float)
    return {
        **table(
            [(2, 2, 5, 6)],
            maxima=lambda x: [F.max_pooling_2d(x, *a) for a in [(3, 2), (3, 2, 1), (3, 1, 2)]],
            sparse=lambda x: F.max_pooling_2d(x, 2, 3, cover_all=False),
            other_ranks=lambda x: [F.max_pooling_1d(x[0], 4), F.max_pooling_3d(x[None], 2)],
            averages=lambda x: [F.average_pooling_nd(x, 3, 2, 1, v) for v in (0, None)],
            unpooling=lambda x: [F.unpooling_2d(x, 3, 2, 1), F.unpooling_2d(x, 2, outsize=(9, 12))],
            unpooling_1d=lambda x: F.unpooling_1d(x[0], 3, cover_all=False),
            resized=lambda x: [F.resize_images(x, (7, 4), align_corners=a) for a in (True, False)],
            nearest=lambda x: F.resize_images(x, (10, 4), mode="nearest"),
            pyramid=lambda x: F.spatial_pyramid_pooling_2d(x, 2, "max"),
            upsampling=unpooled,
        ),
        **table(
            [(2, 2, 5, 6), (2, 2, 3)],
            twice=False,
            warped=lambda x, t: F.spatial_transformer_sampler(
                x, F.spatial_transformer_grid(t, (3, 4))
            ),
            regions=lambda x, t: F.roi_pooling_2d(x, boxes, 2, 2, 0.5),
            aligned=lambda x, t: [
                F.roi_average_align_2d(x, boxes[:, 1:] - 1, ints(0, 1, 1), (2, 3), 0.7, ratio)
                for ratio in (None, 2)
            ],
            maxima_of_regions=lambda x, t: F.roi_max_pooling_2d(
                x, boxes[:, 1:] / 2, ints(0, 1, 1), 2, 0.6
            ),
        ),
    }


def tracked(x, gamma, beta, **options):
    mean, variance = np.zeros(gamma.shape), np.ones(gamma.shape)
    y = F.batch_normalization(x, gamma, beta, running_mean=mean, running_var=variance, **options)
    return y, mean, variance


def case_normalisation():
    return table(
        [(3, 4, 2), (4, 2), (4, 2)],
        twice=False,
        channels=lambda x, g, b: tracked(x, g[:, 0], b[:, 0], decay=0.5),
        matrices=tracked,
        last_axis=lambda x, g, b: tracked(x, g[0], b[0], axis=(0, 1), eps=0.1),
        fixed=lambda x, g, b: F.fixed_batch_normalization(x, g, b, b.array, g.array + 2),
        layer=lambda x, g, b: F.layer_normalization(x[..., 0], g[:, 0], b[:, 0]),
        group=lambda x, g, b: F.group_normalization(x, 2, g[:, 0], b[:, 0]),
        local=lambda x, g, b: [F.local_response_normalization(x, n, 1, 0.5) for n in (3, 4)],
    )


def case_losses():
    t = ints(2, 0, -1, 1)
    return table(
        [(4, 3), (4, 3), (4, 3)],
        twice=False,
        classes=lambda a, b, c: [
            F.softmax_cross_entropy(a, t, normalize, class_weight=draw(3) + 2)
            for normalize in (True, False)
        ],
        pixels=lambda a, b, c: F.softmax_cross_entropy(F.stack([a, b], 2), np.stack([t, t], 1)),
        soft=lambda a, b, c: F.softmax_cross_entropy(a, F.softmax(b).array),
        errors=lambda a, b, c: [F.absolute_error(a, b), F.squared_error(a, c)],
        huber=lambda a, b, c: [F.huber_loss(a, b, 0.5), F.huber_loss(a, b, 0.5, "no")],
        hinge=lambda a, b, c: [F.hinge(a, abs(t)), F.hinge(b, abs(t), "L2", "no")],
        contrastive=lambda a, b, c: F.contrastive(a, b, ints(1, 0, 0, 1), 2),
        triplet=F.triplet,
        likelihoods=lambda a, b, c: [F.gaussian_nll(a, b, c, "mean"), F.bernoulli_nll(a, b, "no")],
        drawn=lambda a, b, c: F.gaussian(a, b, eps=c.array),
        masked=lambda a, b, c: F.dropout(a, mask=b.array),
        sampled=lambda a, b, c: F.negative_sampling(a, t, b, lambda s: np.full(s, 3, "i"), 2),
        aligned=lambda a, b, c: F.connectionist_temporal_classification(
            [a, b, c], np.array([[1, 2]] * 4, "i"), 0, ints(3, 3, 2, 1), ints(2, 1, 2, 1)
        ),
    )


def case_measures():
    y, t = draw(6, 3), ints(2, 0, -1, 1, 1, 0)
    summary = F.classification_summary(y, t, 3)
    return {
        "accuracy": flat([F.accuracy(y, t), F.accuracy(y, t, -1)]),
        "binary": F.binary_accuracy(y[:, 0], t.clip(-1, 1)).array,
        "r2": F.r2_score(y, draw(6, 3, seed=1)).array,
        **{f"summary{k}": part.array for k, part in enumerate(summary)},
    }


def described(first, second, x):
    divergence = chainer.kl_divergence(first, second)
    return first.log_prob(x), second.log_prob(x), first.entropy, divergence


def case_distributions():
    def normals(a, b):
        return D.Normal(a, log_scale=b), D.Normal(b, a + 2)

    def drawn(a, b):
        np.random.seed(0)
        return D.Independent(normals(a, b)[0]).sample(2)

    return table(
        [(2, 3), (2, 3)],
        twice=False,
        normal=lambda a, b: described(*normals(a, b), draw(4, 2, 3)),
        moments=lambda a, b: [d.stddev for d in (*normals(a, b), D.Bernoulli(logit=a))],
        drawn=drawn,
        independent=lambda a, b: described(*map(D.Independent, normals(a, b)), draw(4, 2, 3)),
        bernoulli=lambda a, b: described(
            D.Bernoulli(logit=a), D.Bernoulli(F.sigmoid(b)), (draw(2, 3) > 0) * 1.0
        ),
        categorical=lambda a, b: described(
            D.Categorical(logit=a), D.Categorical(F.softmax(b)), ints(2, 0)
        ),
    )


def stacked(function, gates, directions, states):
    def run(W, b, h, x):
        widths = [3] * directions + [3 * directions] * directions
        ws = [
            [W[k, j, :, : n if j < gates else 3] for j in range(2 * gates)]
            for k, n in enumerate(widths)
        ]
        bs = [list(b[k, : 2 * gates]) for k in range(len(widths))]
        start = [h[k, : len(widths)] for k in range(states)]
        *last, ys = function(2, 0.0, *start, ws, bs, [x[0], x[1], x[2, :1]])
        return [*last, *ys]

    return run


def case_sequences():
    def steps(x):
        return [x[0], x[1, :2], x[2, :1]]

    def best(x, cost):
        score, path = F.argmax_crf1d(cost, steps(x))
        return [score, *path]

    return {
        **table(
            [(4, 8, 3, 6), (4, 8, 3), (2, 4, 2, 3), (3, 2, 3)],
            twice=False,
            bilstm=stacked(F.n_step_bilstm, 4, 2, 2),
            gru=stacked(F.n_step_gru, 3, 1, 1),
            birnn=stacked(F.n_step_birnn, 1, 2, 1),
        ),
        **table(
            [(3, 2), (3, 10)],
            lstm=lambda c, x: F.lstm(c, x[:2, :8]),
            slstm=lambda c, x: F.slstm(c, -c, x[:, :8], x[:, 2:]),
        ),
        **table([(3, 2), (3, 10)], twice=False, tree=lambda c, x: F.tree_lstm(c, -c, x)),
        **table(
            [(3, 3, 4), (4, 4)],
            crf=lambda x, c: F.crf1d(c, steps(x), [ints(1, 3, 0), ints(2, 2), ints(0)], "no"),
            best=best,
        ),
    }
