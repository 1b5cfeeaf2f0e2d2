"""Each row is a function and its inputs. Its outputs and the inputs' gradients are recorded."""

import numpy as np
from mxnet import autograd, nd
from mxnet.ndarray import contrib, linalg

SOURCE = np.random.RandomState(0)


def signed(*shape):
    return SOURCE.uniform(-0.9, 0.9, shape).astype("float32")


def positive(*shape):
    return signed(*shape) + 2


def outcome(function, *values):
    """In one array: each output's dtype, shape and elements, and then the gradients."""
    inputs = [nd.array(x) for x in values]
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        found = function(*inputs)
    outputs = found if isinstance(found, list | tuple) else [found]
    parts = [part for y in outputs for part in ([np.dtype(y.dtype).num], y.shape, y.asnumpy())]
    if inputs:
        weights = [np.cos(np.arange(y.size)).reshape(y.shape) for y in outputs]
        autograd.backward(outputs, [nd.array(w, dtype=y.dtype) for w, y in zip(weights, outputs)])
    parts += [x.grad.asnumpy() for x in inputs]
    return np.concatenate([np.ravel(x) for x in parts]).astype("float32")


def row(function, *values, **options):
    return (lambda *inputs: function(*inputs, **options)), *values


def constant(function, *values, **options):
    """A row without gradients."""
    return (lambda: function(*map(nd.array, values), **options),)


def with_constants(function, values, constants, **options):
    return (lambda *x: function(*x, *map(nd.array, constants), **options)), *values


def whole(*values, dtype="int32"):
    return nd.array(values, dtype=dtype)


X, IMAGE, STEPS = signed(2, 3, 4), signed(2, 4, 5, 6), signed(4, 2, 3)
TRIANGLE = np.tril(signed(2, 3, 3)) + 2 * np.eye(3)
DEFINITE = TRIANGLE @ TRIANGLE.transpose(0, 2, 1)
NAMES = "arcsin arccos arcsinh arctanh sinh cosh tan degrees radians erfinv hard_sigmoid make_loss"
PAIRS = "mod power hypot maximum minimum lesser_equal logical_xor"

ELEMENTWISE = {
    **{name: row(getattr(nd, name), signed(5)) for name in NAMES.split()},
    **{name: row(getattr(nd, name), positive(5)) for name in ["arccosh", "rcbrt", "gamma"]},
    **{x: row(getattr(nd, f"broadcast_{x}"), positive(2, 3), positive(3)) for x in PAIRS.split()},
    "gammaln": constant(nd.gammaln, [-2.5, -0.3, 0.01, 1.5, 40]),
    "negative_gamma": constant(nd.gamma, [-2.5, -1.5, -0.3]),
    "numbers_on_the_left": row(lambda x: [5 % x, 2**x, 1 / x, nd.minimum(2, x)], positive(4)),
    "integers": row(lambda: [whole(-7, 7, 6) / whole(2, -2, 3), -9 / whole(2), whole(5) % -3]),
    "bytes_wrap": row(lambda: [whole(200, dtype="uint8") + 100, whole(200, dtype="uint8") * 2]),
    "modulo_zero": constant(lambda x: x % 0, [3]),
    "integer_extremes": row(lambda: [nd.maximum(whole(1, 5), 2.7), abs(-whole(3)), whole(2) ** 3]),
    "straight_through": row(lambda x: contrib.round_ste(3 * x) + contrib.sign_ste(x), signed(5)),
    "scaled_gradient": row(contrib.gradientmultiplier, signed(3), scalar=-0.5),
    "attention_scale": row(contrib.div_sqrt_dim, X),
    "nan": constant(lambda x: [contrib.isnan(x), nd.nansum(x), nd.nanprod(x)], [2, np.nan, 3]),
}

REDUCTIONS = {
    "tied": row(nd.min, [[1, 1, 2], [3, 0, 0]], axis=1),
    "excluded": row(nd.max, X, axis=(0, -1), exclude=True, keepdims=True),
    "all_kept": row(nd.sum, X, keepdims=True),
    "matrix_norm": row(nd.norm, X, axis=(1, 2), keepdims=True),
    "moments": row(nd.moments, X, axes=(0, 2)),
    "cumsum": row(lambda x: [nd.cumsum(x, axis=1), nd.cumsum(x)], X),
    "flat_orders": constant(
        lambda x: [nd.sort(x, axis=None), nd.topk(x, axis=None, k=2), nd.argsort(x, axis=None)], X
    ),
    "top_values": row(nd.topk, X, axis=1, k=2, ret_typ="value"),
    "all_of_them": constant(nd.topk, X, k=0, dtype="int32"),
    "integer_mean": row(lambda: [whole(1, 2).mean(), whole(1, 4, 2).argmax(0)]),
}

MATRICES = {
    "both_turned": row(nd.dot, X, signed(3, 2, 2), transpose_a=True, transpose_b=True),
    "gemm": row(linalg.gemm, X, X, signed(2, 3, 3), transpose_b=True, alpha=2, beta=-1),
    "syrk": row(linalg.syrk, X, transpose=True, alpha=0.5),
    "trmm": row(linalg.trmm, TRIANGLE, X, transpose=True),
    "trsm": row(linalg.trsm, TRIANGLE, X, alpha=2),
    "trsm_right": row(linalg.trsm, TRIANGLE, signed(2, 4, 3), rightside=True, transpose=True),
    "potrf": row(linalg.potrf, DEFINITE),
    "potri": row(linalg.potri, TRIANGLE),
    "determinants": row(lambda x: [linalg.det(x), linalg.slogdet(x)[1]], DEFINITE),
    "inverse": row(linalg.inverse, DEFINITE),
    "sumlogdiag": row(linalg.sumlogdiag, TRIANGLE),
    "eigenvalues": constant(lambda x: [abs(y) for y in linalg.syevd(x)], DEFINITE),
    "gelqf": constant(linalg.gelqf, X),
    "diagonals": row(lambda x: [linalg.makediag(x, 1), nd.diag(x, k=-1), nd.diag(x[0])], X[0]),
    "khatri_rao": constant(nd.khatri_rao, X[0], X[1]),
}

SHAPES = {
    "target_shape": row(nd.reshape, X, target_shape=(9, 0), keep_highest=True),
    "from_the_right": row(nd.reshape, X, shape=(-1, -3), reverse=True),
    "part_like": row(nd.reshape_like, X, signed(2, 2), lhs_begin=-1, rhs_begin=0),
    "blocks": row(lambda x: nd.space_to_depth(nd.depth_to_space(x, 2)[:, :, :4], 2), IMAGE),
    "depth": row(nd.depth_to_space, signed(1, 8, 1, 2), block_size=2),
    "stepped": row(nd.slice, X, begin=(None, 2, 0), end=(None, 0, 4), step=(1, -1, 2)),
    "slice_like": row(nd.slice_like, X, signed(1, 2, 3), axes=(0, -1)),
    "broadcast_like": row(nd.broadcast_like, X[:1], signed(2, 3), lhs_axes=0, rhs_axes=1),
    "split_at": row(lambda x: nd.split_v2(x, (1, 3), axis=2), X),
    "flat_repeat": row(nd.repeat, X[0], repeats=2),
    "crop": row(nd.Crop, IMAGE, h_w=(2, 3), center_crop=True),
    "crop_like": with_constants(nd.Crop, [IMAGE], [signed(2, 1, 3, 3)], offset=(1, 2)),
    "measures": constant(lambda x: [x.shape_array(), x.size_array(), nd.moveaxis(x, 0, -1)], X),
    "ranges": row(lambda: [nd.linspace(0, 1, 4, False), nd.arange(3), nd.arange(5, 1, -1.5)]),
    "arange_like": constant(contrib.arange_like, X, start=1, step=0.5, axis=-1),
}

PICKING = {
    "batch_take": constant(lambda x: nd.batch_take(x, whole(3, 0, 1)), X[0]),
    "pick_wraps": with_constants(nd.pick, [X], [[[4, -1, 0, 1]] * 2], axis=1, mode="wrap"),
    "scatter_nd": with_constants(
        nd.scatter_nd, [X[0, 0]], [[[0, 1, 2, 0], [1, 1, 0, 2]]], shape=(3, 3)
    ),
    "one_hot": constant(nd.one_hot, [2, 0], depth=3, on_value=5, off_value=-1, dtype="int32"),
    "index_copy": constant(contrib.index_copy, X[0], [2, 0], X[1, :2]),
    "boolean_mask": with_constants(contrib.boolean_mask, [X[0]], [[1, 0, 1]]),
    "ravel": constant(nd.ravel_multi_index, [[1, 2], [0, 3]], shape=(3, 4)),
    "unravel": constant(nd.unravel_index, [5, 22], shape=(2, 3, 4)),
    "fill": constant(nd.fill_element_0index, X[0], [7, 8, 9], [3, 0, 1]),
}

LAYERS = {
    **{x: row(nd.LeakyReLU, 3 * X, act_type=x) for x in ["selu", "gelu"]},
    "prelu_of_rows": row(nd.LeakyReLU, X[0], signed(4), act_type="prelu"),
    "softmin": row(nd.softmin, X, axis=1),
    "instance_softmax": constant(nd.SoftmaxActivation, X),
    "softmax_length": row(lambda x: nd.softmax(x, whole(2, 4, 1), use_length=True), X[0]),
    "conv1d": row(nd.Convolution, X, signed(2, 3, 2), kernel=2, num_filter=2, no_bias=True, pad=1),
    "conv3d": row(
        nd.Convolution,
        IMAGE[:1, None],
        signed(2, 1, 2, 3, 3),
        signed(2),
        kernel=(2, 3, 3),
        num_filter=2,
    ),
    "deconv_grouped": row(
        nd.Deconvolution,
        *(signed(1, 2, 3, 3), signed(2, 1, 3, 3), signed(2)),
        **{"kernel": (3, 3), "stride": (2, 2), "pad": (1, 0), "num_filter": 2, "num_group": 2},
        no_bias=False,
    ),
    "pool_lp": row(nd.Pooling, positive(1, 1, 4, 4), kernel=(2, 2), pool_type="lp", p_value=2),
    "pool_wide_pad": row(nd.Pooling, IMAGE[:1, :1], kernel=(3, 3), pad=(2, 2), pool_type="avg"),
    "pool_inner_full": row(
        nd.Pooling,
        IMAGE[:1, :1],
        **{"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"},
        **{"pool_type": "avg", "count_include_pad": False},
    ),
    "pool_ties": row(nd.Pooling, np.ones((1, 1, 2, 4)), kernel=(2, 2), stride=(2, 2)),
    "pool_global": row(nd.Pooling, IMAGE[:1], global_pool=True, layout="NHWC"),
    "im2col": row(nd.im2col, IMAGE[:1, :2], kernel=(2, 3), stride=(2, 2)),
    "layer_norm": row(nd.LayerNorm, X, signed(3), signed(3), axis=1),
    "group_norm": row(nd.GroupNorm, IMAGE[:, :, :2, :2], signed(2), signed(2), num_groups=2),
    "frozen_norm": with_constants(
        nd.BatchNorm,
        *([X, signed(4), signed(4)], [signed(4), positive(4)]),
        **{"axis": -1, "use_global_stats": True, "fix_gamma": False},
    ),
    "norm_statistics": constant(
        nd.BatchNorm, X, signed(3), signed(3), signed(3), positive(3), output_mean_var=True
    ),
}


def classifier(label, x=X, **options):
    return with_constants(nd.SoftmaxOutput, [x], [label], **options)


PLACES = [[0, 1, 2, 1], [2, 2, 0, 1]]
OUTPUTS = {
    **{
        f"multi_{x}": classifier(
            PLACES, multi_output=True, normalization=x, use_ignore=True, ignore_label=1
        )
        for x in ["null", "batch", "valid"]
    },
    "preserved": classifier([[0, 3, 2], [1, 1, 0]], preserve_shape=True, normalization="batch"),
    "valid_without_ignoring": classifier([0, 3, 1], X[0], normalization="valid", ignore_label=3),
    "smoothed": classifier([0, 3, 1], X[0], smooth_alpha=0.3),
    "probabilities": classifier(positive(3, 4) / 8, X[0], normalization="batch", grad_scale=2),
    "svm": with_constants(nd.SVMOutput, [X[0]], [[0, 3, 1]], margin=0.5),
    "linear_svm": with_constants(nd.SVMOutput, [X[0]], [[0, 3, 1]], margin=0.5, use_linear=True),
    "exact_median": with_constants(nd.MAERegressionOutput, [[[1], [2], [3]]], [[1, 0, 4]]),
    "valid_loss": row(nd.MakeLoss, X[0], normalization="valid", grad_scale=3),
    "cross_entropy": with_constants(nd.softmax_cross_entropy, [X[0]], [[0, 3, 1]]),
}


def recurrent(mode, count, layers, ways=1):
    states = [signed(layers * ways, 2, 2)] * (2 if mode == "lstm" else 1)
    options = {"num_layers": layers, "bidirectional": ways == 2, "state_outputs": True}
    return row(nd.RNN, STEPS, signed(count), *states, state_size=2, mode=mode, **options)


SEQUENCES = {
    "lstm": recurrent("lstm", 240, 2, 2),
    "gru": recurrent("gru", 42, 1),
    "tanh": recurrent("rnn_tanh", 26, 2),
    "mask_batch_first": with_constants(
        nd.SequenceMask, [X], [[1, 2]], use_sequence_length=True, axis=1
    ),
    "last_batch_first": with_constants(
        nd.SequenceLast, [X], [[3, 2]], use_sequence_length=True, axis=1
    ),
    "ctc": with_constants(nd.CTCLoss, [STEPS], [[[1, 2], [2, 0]]]),
    "ctc_last": with_constants(
        nd.CTCLoss, [STEPS], [[[0, 1], [1, -1]], [4, 3]], use_data_lengths=True, blank_label="last"
    ),
    "attention": row(
        lambda x: contrib.interleaved_matmul_selfatt_valatt(
            x, contrib.interleaved_matmul_selfatt_qk(x, heads=2), heads=2
        ),
        signed(3, 2, 12),
    ),
}

REGIONS = [[0, 1, 0, 9, 7], [1, 3.2, 2.6, 5.4, 14], [1, 20, 20, 24, 24]]
SMALL = IMAGE[:1, :2, :3, :4]
PIXELS = 255 * (signed(4, 5, 3) + 1) // 2
VISION = {
    "upsampled_together": row(
        nd.UpSampling, SMALL[..., :2, :2], IMAGE[:1, :1, :4, :4], scale=2, sample_type="nearest"
    ),
    "upsampled_smoothly": row(
        nd.UpSampling,
        SMALL,
        signed(2, 1, 4, 4),
        scale=2,
        num_filter=2,
        sample_type="bilinear",
        num_args=2,
    ),
    "resized_by": row(contrib.BilinearResize2D, SMALL, scale_height=1.5, scale_width=0.6),
    "resized_to_odd": row(contrib.BilinearResize2D, SMALL, mode="to_odd_up"),
    "resized_by_centres": row(
        contrib.BilinearResize2D, SMALL, height=4, width=3, align_corners=False
    ),
    "sampled": row(nd.BilinearSampler, SMALL, 1.3 * signed(1, 2, 2, 3)),
    "warp": row(nd.GridGenerator, SMALL, transform_type="warp"),
    "transformed": row(
        nd.SpatialTransformer,
        SMALL,
        signed(1, 6) / 2,
        target_shape=(2, 3),
        transform_type="affine",
        sampler_type="bilinear",
    ),
    "roi_pooling": with_constants(
        nd.ROIPooling, [IMAGE[:, :1]], [REGIONS], pooled_size=(2, 3), spatial_scale=0.5
    ),
    "roi_align": with_constants(
        contrib.ROIAlign, [IMAGE[:, :1]], [REGIONS], pooled_size=(2, 3), spatial_scale=0.5
    ),
    "roi_align_sensitive": constant(
        contrib.ROIAlign,
        IMAGE,
        REGIONS,
        pooled_size=(2, 2),
        spatial_scale=0.5,
        sample_ratio=2,
        position_sensitive=True,
        aligned=True,
    ),
    "normalised": constant(
        lambda x: nd.image.normalize(nd.image.to_tensor(x), (0.1, 0.2, 0.3), 2), PIXELS
    ),
    "cropped": constant(lambda x: nd.image.flip_left_right(nd.image.crop(x, 1, 2, 4, 2)), PIXELS),
    "resized": constant(nd.image.resize, PIXELS, size=3, keep_ratio=True),
}


def boxes(*shape):
    low = (signed(*shape, 2) + 1) / 4
    return np.concatenate([low, low + positive(*shape, 2) / 6], -1)


ANCHORS = boxes(1, 12)
TRUTHS = np.concatenate([[[[1], [0], [-1]], [[-1], [-1], [-1]]], boxes(2, 3)], -1)
TRUTHS[TRUTHS[..., 0] < 0] = -1
SCORED = np.concatenate([SOURCE.randint(0, 3, (2, 8, 1)), signed(2, 8, 1) + 0.6, boxes(2, 8)], -1)
DETECTION = {
    "prior": constant(
        contrib.MultiBoxPrior,
        SMALL[..., :2, :1],
        sizes=(0.9, 0.4),
        ratios=(2, 0.5),
        clip=True,
        steps=(0.2, 0.3),
        offsets=(0, 1),
    ),
    "mined": constant(
        contrib.MultiBoxTarget,
        ANCHORS,
        TRUTHS,
        signed(2, 3, 12),
        overlap_threshold=0.7,
        negative_mining_ratio=1.5,
        ignore_label=-2,
    ),
    "detected": constant(
        contrib.MultiBoxDetection,
        positive(1, 3, 12) / 6,
        signed(1, 48),
        ANCHORS,
        threshold=0.36,
        force_suppress=True,
    ),
    "nms": row(contrib.box_nms, SCORED, overlap_thresh=0.3, id_index=0, background_id=2, topk=4),
    "nms_centred": constant(contrib.box_nms, SCORED, overlap_thresh=0.4, out_format="center"),
    "iou": constant(contrib.box_iou, boxes(2, 2), boxes(3)),
    "decoded": constant(
        contrib.box_decode, signed(2, 12, 4), ANCHORS, std0=0.1, clip=0.3, format="corner"
    ),
    "encoded": constant(
        contrib.box_encode,
        [[1, -1, 0] * 4],
        [[1, 0, 1] * 4],
        ANCHORS,
        boxes(1, 2),
        signed(4),
        positive(4),
    ),
    "matched": constant(contrib.bipartite_matching, X, threshold=0.1),
}


def stepped(name, count, **options):
    def step(weight, gradient, *state):
        getattr(nd, name)(weight, gradient, *state, out=weight, lr=0.1, wd=0.2, **options)
        return [weight, *state]

    def paused(*arrays):
        with autograd.pause():
            return step(*arrays)

    return constant(paused, signed(4), signed(4), *positive(count, 4))


UPDATES = {
    "sgd": stepped("sgd_update", 0, rescale_grad=2, clip_gradient=0.7),
    "momentum": stepped("sgd_mom_update", 1, momentum=0.9),
    "adam": stepped("adam_update", 2, clip_gradient=0.3),
    "rmsprop": stepped("rmsprop_update", 1, clip_weights=0.5),
}


def recorder(table):
    return lambda: {name: outcome(*entry) for name, entry in table.items()}


case_elementwise, case_reductions = recorder(ELEMENTWISE), recorder(REDUCTIONS)
case_matrices, case_shapes, case_picking = recorder(MATRICES), recorder(SHAPES), recorder(PICKING)
case_layers, case_outputs, case_sequences = recorder(LAYERS), recorder(OUTPUTS), recorder(SEQUENCES)
case_vision, case_detection, case_updates = recorder(VISION), recorder(DETECTION), recorder(UPDATES)
