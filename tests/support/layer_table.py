"""Layers to build in either fusile or PyTorch, and a short summary of what each computes.

`tools/record_layers.py` saves PyTorch's summaries, and `test_layers.py` compares ours with them.
"""

import numpy as np

ROW, LINE, IMAGE, VOLUME = (3, 4), (2, 4, 7), (2, 4, 5, 6), (2, 2, 4, 3, 5)
KINKS = np.array([[-40, -3, -2.5, -1, -0.5, -0.2], [0, 0.5, 1, 3, 6, 40]])
TIES = np.arange(120.0).reshape(2, 2, 5, 6) // 2 % 3
TOKENS, OFFSETS = np.array([[0, 2, 2], [4, 2, 1]]), np.array([0, 2, 2, 5])

ACTIVATIONS = """
    ReLU() ReLU6() LeakyReLU(0.2) PReLU() RReLU().eval() Threshold(0.5,7) Hardtanh(-1,0.5)
    Hardswish() ELU(0.7) CELU(0.5) SELU() GELU() GELU('tanh') SiLU() Mish() Sigmoid()
    LogSigmoid() Tanh() Softplus(2,5) Softsign() Hardshrink() Softshrink() Tanhshrink() GLU()
    Hardsigmoid() Softmax() Softmin(0) LogSoftmax(1)
"""

# An expression for a layer or a function, then its inputs. A shape stands for normal numbers.
CASES = [
    *[(f"nn.{layer}", input) for layer in ACTIVATIONS.split() for input in (KINKS, ROW)],
    ("nn.PReLU(4)", LINE),
    ("nn.Softmax2d()", IMAGE),
    ("nn.Identity(3, unused=True)", ROW),
    ("nn.Flatten()", IMAGE),
    ("nn.Flatten(0, -2)", IMAGE),
    ("nn.Unflatten(-1, (2, -1))", IMAGE),
    ("nn.PixelShuffle(2)", IMAGE),
    ("nn.PixelUnshuffle(2)", (2, 4, 6)),
    ("nn.ChannelShuffle(2)", (2, 6, 3)),
    ("nn.Bilinear(4, 2, 5)", ROW, (3, 2)),
    ("nn.Embedding(5, 3)", TOKENS),
    ("nn.Embedding(5, 3, padding_idx=-3)", TOKENS),
    ("nn.Embedding(5, 3, max_norm=1.5, scale_grad_by_freq=True)", TOKENS),
    ("nn.EmbeddingBag(5, 3, padding_idx=2)", TOKENS),
    ("nn.EmbeddingBag(5, 3, mode='max')", TOKENS.ravel(), OFFSETS),
    ("nn.EmbeddingBag(5, 3, mode='sum')", TOKENS.ravel(), OFFSETS, (6,)),
    ("nn.EmbeddingBag(5, 3, include_last_offset=True)", TOKENS.ravel()[:5], OFFSETS),
    ("nn.Conv1d(4, 3, 3, stride=2, padding=2, dilation=2)", LINE),
    ("nn.Conv1d(4, 2, 4, padding='same', padding_mode='circular')", LINE[1:]),
    ("nn.Conv2d(4, 3, 3, padding=1)", IMAGE),
    ("nn.Conv2d(4, 6, (2, 3), (2, 1), (0, 2), groups=2, bias=False)", IMAGE),
    ("nn.Conv2d(4, 4, (2, 4), padding='same', groups=4)", IMAGE[1:]),
    ("nn.Conv2d(4, 2, 3, padding=(1, 2), padding_mode='reflect')", IMAGE),
    ("nn.Conv3d(2, 3, 2, padding='valid', dilation=(1, 1, 2))", VOLUME),
    ("nn.Conv3d(2, 1, 3, 2, 1, padding_mode='replicate')", VOLUME),
    ("nn.ConvTranspose1d(4, 2, 3, output_padding=1, dilation=2)", LINE[1:]),
    ("nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), groups=2)", IMAGE),
    ("nn.ConvTranspose3d(2, 1, 2, (1, 2, 3), (0, 1, 2), bias=False)", VOLUME),
    ("nn.MaxPool1d(3, 2, 1, 2)", LINE),
    ("nn.MaxPool2d(2)", IMAGE),
    ("nn.MaxPool2d(2)", TIES),
    ("nn.MaxPool2d(3, 2, 1, 1, True, True)", TIES),
    ("nn.MaxPool3d(2, ceil_mode=True, return_indices=True)", VOLUME[1:]),
    ("lambda x: nn.MaxUnpool2d(2)(*F.max_pool2d(x, 2, return_indices=True), x.shape)", IMAGE),
    ("nn.AvgPool1d(3, 2, 1, ceil_mode=True)", (2, 4, 6)),
    ("nn.AvgPool2d(3, 2, 1, True, count_include_pad=False)", IMAGE),
    ("nn.AvgPool2d((2, 3), padding=1)", IMAGE),
    ("nn.AvgPool3d(2, divisor_override=3)", VOLUME),
    ("nn.LPPool2d(2, 2, ceil_mode=True)", IMAGE),
    ("nn.LPPool2d(float('inf'), 2, ceil_mode=True)", IMAGE),
    ("nn.LPPool2d(-float('inf'), 2, ceil_mode=True)", IMAGE),
    ("nn.AdaptiveAvgPool1d(10)", LINE),
    ("nn.AdaptiveAvgPool2d(1)", IMAGE),
    ("nn.AdaptiveAvgPool2d((None, 2))", IMAGE),
    ("nn.AdaptiveAvgPool3d((3, 2, 4))", VOLUME),
    ("nn.AdaptiveMaxPool1d(3)", LINE[1:]),
    ("nn.AdaptiveMaxPool2d((3, 4), True)", TIES),
    ("nn.AdaptiveMaxPool3d((2, 1, 5))", VOLUME),
    ("nn.BatchNorm1d(4, momentum=None)", ROW),
    ("nn.BatchNorm1d(4, affine=False, track_running_stats=False).eval()", LINE),
    ("nn.BatchNorm2d(4)", IMAGE),
    ("nn.BatchNorm2d(4, eps=0.1).eval()", IMAGE),
    ("nn.BatchNorm3d(2, momentum=0.4)", VOLUME),
    ("nn.InstanceNorm1d(4)", LINE[1:]),
    ("nn.InstanceNorm2d(4, affine=True, track_running_stats=True)", IMAGE),
    ("nn.InstanceNorm3d(2, track_running_stats=True).eval()", VOLUME),
    ("nn.LayerNorm(7)", LINE),
    ("nn.LayerNorm((5, 6), 0.1, bias=False)", IMAGE),
    ("nn.RMSNorm(7)", LINE),
    ("nn.GroupNorm(2, 4)", IMAGE),
    ("nn.LocalResponseNorm(2, alpha=0.5)", IMAGE),
    ("lambda x: F.normalize(x, 3, 0)", ROW),
    ("nn.CosineSimilarity()", LINE, (4, 1)),
    ("nn.PairwiseDistance(1.5, keepdim=True)", ROW, (4,)),
    ("weight_norm(nn.Conv1d(4, 3, 2))", LINE),
    ("weight_norm(nn.Linear(4, 3), dim=None)", ROW),
    ("spectral_norm(nn.Linear(4, 3)).eval()", ROW),
    ("spectral_norm(nn.ConvTranspose1d(4, 3, 2), n_power_iterations=2)", LINE),
    ("nn.ConstantPad1d((2, -1), 1.5)", LINE),
    ("nn.ZeroPad2d(1)", IMAGE),
    ("nn.ReflectionPad2d((4, -3, 0, 2))", IMAGE),
    ("nn.ReplicationPad3d((1, 0, 2, 5, -1, 1))", VOLUME),
    ("nn.CircularPad2d((2, -1, 5, 1))", IMAGE),
    ("nn.Unfold((2, 3), (2, 1), 1, 2)", IMAGE),
    ("nn.Fold((4, 5), 2, padding=(1, 0), stride=(2, 1))", (2, 8, 12)),
    ("nn.Upsample(scale_factor=2)", IMAGE),
    ("nn.Upsample((3, 7, 4))", VOLUME),
    ("nn.Upsample(scale_factor=1.7, mode='nearest-exact')", LINE),
    ("nn.Upsample(scale_factor=1.7, mode='linear')", LINE),
    ("nn.Upsample(scale_factor=1.7, mode='linear', recompute_scale_factor=True)", LINE),
    ("nn.UpsamplingBilinear2d((8, 3))", IMAGE),
    ("nn.Upsample((3, 9), mode='bicubic')", IMAGE),
    ("nn.Upsample(4, mode='trilinear')", VOLUME),
    ("nn.Upsample((2, 4), mode='area')", IMAGE),
    ("lambda x: F.interpolate(x, (2, 8), mode='bilinear', antialias=True)", IMAGE),
    ("lambda x: F.interpolate(x, 3, mode='bicubic', antialias=True)", IMAGE),
    ("lambda theta: F.affine_grid(theta, (2, 1, 3, 4))", (2, 2, 3)),
    ("lambda theta: F.affine_grid(theta, (2, 1, 3, 1, 4), True)", (2, 3, 4)),
    *[
        (
            f"lambda x, grid: F.grid_sample(x, grid, {mode!r}, {edge!r}, {aligned})",
            IMAGE,
            (2, 3, 4, 2),
        )
        for mode in ("bilinear", "nearest", "bicubic")
        for edge, aligned in [("zeros", False), ("border", True), ("reflection", False)]
    ],
    (
        "lambda x, grid: F.grid_sample(x, grid, 'bilinear', 'reflection', True)",
        VOLUME,
        (2, 2, 3, 2, 3),
    ),
]


def label(case):
    shapes = [f"{list(x)}" if isinstance(x, tuple) else f"given{list(x.shape)}" for x in case[1:]]
    return " ".join([case[0], *shapes])


def normal(shape, seed):
    """NumPy promises that this generator's stream never changes."""
    return np.asarray(np.random.RandomState(seed).standard_normal(tuple(shape)))


def built(case, library, **names):
    """The layer, with a state that is the same in each library, and its inputs."""
    layer = eval(case[0], {"nn": library.nn, "F": library.nn.functional, **names})
    if isinstance(layer, library.nn.Module):
        state = layer.double().state_dict()
        for seed, (name, old) in enumerate(state.items(), 10):
            new = normal(old.shape, seed)
            positive = "running_var" in name or "num_batches" in name
            state[name] = library.tensor(1 + np.round(new**2) if positive else new)
        layer.load_state_dict(state)
    arrays = [normal(x, seed) if isinstance(x, tuple) else x for seed, x in enumerate(case[1:])]
    return layer, [library.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]


def summary(layer, inputs, library):
    """The shape and two random projections of each output, gradient and entry of the state."""
    outputs = layer(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    (outputs[0] * library.tensor(normal(outputs[0].shape, 99))).sum().backward()
    found = {f"output {k}": y for k, y in enumerate(outputs)}
    found |= {f"grad {k}": x.grad for k, x in enumerate(inputs) if x.requires_grad}
    if isinstance(layer, library.nn.Module):
        found |= layer.state_dict()
        found |= {f"grad {name}": x.grad for name, x in layer.named_parameters()}
    return {name: _projected(x) for name, x in found.items()}


def _projected(tensor):
    if tensor is None:  # a gradient that is zero everywhere
        return [None, 0.0, 0.0]
    values = tensor.detach().numpy()
    return [list(values.shape), *[float(np.sum(values * normal(values.shape, k))) for k in (7, 8)]]
