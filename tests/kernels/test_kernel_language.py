"""C's rules, the errors of both front ends, and a seeded fuzz of them."""

import math
import re
import runpy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import fusile as fs

PREAMBLE = r"""
#include <math.h>
#define SQUARE(v) ((v) * (v))
#define JOIN(a, b) a##b
#define SWAP(a, b) do { T t = a; \
                        a = b; b = t; } while (0)
#if defined(SQUARE) && 2 > 1
  #define CHOSEN 7
#else
  #error never
#endif
typedef unsigned char byte;
using real = T;
enum { FIRST, SECOND = 4, THIRD };
static const int WIDTH = 2 * 2;
__device__ inline int which(int) { return 1; }
__device__ inline int which(double v) { return 2; }
template <typename V> __device__ V clamp(V v, V high = 1) { if (v > high) return high; return v; }
template <int N> __device__ int times(int v) { return N * v; }
__device__ void split(T v, T& whole, T* rest) { whole = floor(v); *rest = v - whole; }
template <typename A> __device__ T last(const A& array) { return array[array.size() - 1]; }
"""
X, N = np.array([-2.5, -0.25, 0.5, 3.0]), np.int32([-7, 0, 5, 200])
GRID = np.arange(12.0).reshape(3, 4).T
LANGUAGE = {
    "y = n / 2 + n % 3 * 100 + n / 0": [-103, 0, 202, 300],
    "y = (n > 0) + (n > 0u) * 10 + !n * 100": [10, 100, 11, 11],
    "y = (byte)(n + 100) + (int)-x + static_cast<char>(n) * 1000": [-6905, 100, 5105, -55959],
    "y = T(n) / 2 + real(1) + sizeof(T) + sizeof(n)": N / 2 + 13,
    "y = 0.1f == 0.1 ? 1 : 0x10 + 010 + 1e1 + .5f + 1UL + 'a'": [132.5] * 4,
    "y = (~n & 3 | 8) ^ 1 << 1; y += n >> 1": [4, 9, 10, 109],
    "y = SQUARE(x + 1) + JOIN(CHO, SEN) + THIRD + WIDTH": (X + 1) ** 2 + 16,
    "T a = x, b = 1; SWAP(a, b); y = (a) - b * (a) + (a) * (b)": [1] * 4,
    "y = x < n && n > (x); y += which(n) * 10 + which(x) * 100": [210, 211, 211, 211],
    "y = clamp(x) + clamp<T>(n, 6) + times<3>(1) + last(grid)": [4.5, 13.75, 19.5, 21],
    "T w, r; split(x, w, &r); y = 10 * w + r": 10 * np.floor(X) + X % 1,
    "int k = n; y = k++ + 10 * k; y += (--k, k)": 12 * N + 10,
    "int at[] = {i, 2}; y = grid[at] + grid[i] + grid.shape()[1] + _ind.size()": [15, 20, 25, 19],
    "T m[2][2] = {{1, 2}, {x}}; m[i % 2][1] += 10; y = m[i / 2][i % 2]": [1, 2, 0.5, 10],
    "const T* p = &grid[1]; p += i; y = *(p + 1) - p[0] + _ind.get()[0]": [4, -6, 6, 7],
    "y = 1; if (x < 0) { if (n) continue; y = 2; } else return; y *= 10": [1, 20, 1, 1],
    "switch (n) { case 0: y = 1; case 5: y += 2; break; default: y = -1; }": [-1, 3, 2, -1],
    "y = 0; int k = 0; do { if (++k == 2) continue; y += k; } while (k < i)": [1, 1, 1, 4],
    "y = 0; for (;;) { for (int k = 0; k < 9; k++) { if (k > i) break; y++; } break; }": [
        1,
        2,
        3,
        4,
    ],
    "T big[100]; for (int k = 0; k < 100; k++) big[k] = k * x; y = big[99]": 99 * X,
    "y = max(x, n) + min(x, 0) + abs(n) + fmax(x, NAN)": np.maximum(X, N)
    + np.minimum(X, 0)
    + abs(N)
    + X,
    "y = round(x) * 10 + rint(x) + fmod(x, 2) + lround(x)": [-35.5, -0.25, 11.5, 37],
    "y = erfc(x) + lgamma(x) + tgamma(x) + cbrt(x) + normcdf(x) + exp2(x)": (
        special.erfc(X)
        + special.gammaln(X)
        + special.gamma(X)
        + np.cbrt(X)
        + special.ndtr(X)
        + 2**X
    ),
    "y = __clz(n) * 100 + __ffs(n) + __popcll(n) * 1000": [62001, 3200, 4901, 5404],
    "y = __brev(n) >> 28; y += __float_as_int(1.0f) + __float2int_rd(x)": (
        np.array([9, 0, 10, 1]) + 0x3F800000 + np.floor(X)
    ),
    "T s, c; sincos(x, &s, &c); y = s * c + (std::numeric_limits<T>::max() > 1e300)": (
        np.sin(2 * X) / 2 + 1
    ),
}


def run(body, preamble=PREAMBLE):
    kernel = fs.elementwise("T x, int32 n, raw T grid", "T y", body, "trial", preamble=preamble)
    return np.asarray(kernel(X, N, fs.asarray(GRID.T).T))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("body", LANGUAGE)
def test_as_nodes_and_as_a_loop(body):
    assert_allclose(run(body), LANGUAGE[body], 1e-12)
    assert_allclose(run(f"while (n == 1) break; {body}"), LANGUAGE[body], 1e-12)


def test_the_functions_that_only_kernels_have_are_differentiable():
    body = "y = erfc(x) + lgamma(x) + cbrt(x) + fmod(x, z) + fmax(x, z) + fmin(x, NAN)"
    assert fs.gradcheck(fs.elementwise("T x, T z", "T y", body), X, X / 2 + 0.6, order=2)


def test_layout_changes_nothing():
    body = "\ufeff\ty = /* a\r\n b */ SQU\\\r\nARE(x); // é \\\r\n y = 0;\r\n"
    assert_allclose(run(body, PREAMBLE.replace("\n", "\r\n")), X * X)


@pytest.mark.parametrize(
    ("body", "message", "marked"),
    [
        ("y = x;\n\ty = x + zed;", "unknown name 'zed', at line 2 of the body", "zed;"),
        ("y = x +* / 2;", "syntax error", "/ 2"),
        ("y = (x + 1;", "never closed", "(x"),
        ("y = x\ny = 2;", "syntax error", ""),
        ("y = frobnicate(x);", "unknown function", "frob"),
        ("y = exp(x, 2);", "takes 1 argument", "exp"),
        ("y = x % 2;", "needs integers", "%"),
        ("y = grid;", "index it", "y"),
        ("y = grid[x];", "an integer", "grid"),
        ("grid[0] = 1;", "an input", "grid"),
        ("goto end;", "not supported", "goto"),
        ("vector v;", "unknown type", "vector"),
        ("y = SQUARE(1, 2);", "takes 1 arguments", "SQUARE"),
        ("y = " + "(" * 500 + "x" + ")" * 500, "limit is 100 levels", "("),
        ("y = " + "!" * 5000 + "x", "limit is 100 levels", "!"),
        ("y = x" + " + x" * 20_000, "limit is 20000 tokens", ""),
        (" " * 10**6, "limit is 200000 characters", ""),
        ("T a[1 << 30];", "limit is 65536 bytes", "a["),
    ],
    ids=lambda text: text[:20],
)
def test_errors_point_at_the_source(body, message, marked):
    with pytest.raises(fs.KernelError, match=rf"^\[trial\] .*{re.escape(message)}") as caught:
        run(body)
    _, line, caret, site = str(caught.value).splitlines()
    assert line[caret.index("^") :].startswith(marked) and "test_kernel_language" in site


@pytest.mark.parametrize(
    "preamble",
    [
        "#define F0 x\n"
        + "".join(f"#define F{k + 1} F{k} + F{k}\n" for k in range(60))
        + "#define f(x) F60",
        "T f0(T v) { return v; }"
        + "".join(f"T f{k + 1}(T v) {{ return f{k}(v) + f{k}(v); }}" for k in range(19))
        + "\n#define f f19",
        "T f(T v) { return f(v); }",
    ],
    ids=["macros", "functions", "recursion"],
)
def test_source_that_explodes_is_refused(preamble):
    with pytest.raises(fs.KernelError, match=r"limit|itself"):
        run("y = f(x)", preamble)


def test_a_type_clash_names_the_parameters():
    kernel = fs.elementwise("T p, T q, int32 n", "T y", "y = p + q + n", "clash")
    with pytest.raises(TypeError, match="'q' is float32, but T of 'p' is float64"):
        kernel(X, X.astype("float32"), N)
    with pytest.raises(TypeError, match="'n' is float64"):
        kernel(X, X, X)
    with pytest.raises(fs.KernelError, match="reserved"):
        fs.elementwise("T i", "T y", "y = i")


def test_errors_in_python_kernels():
    @fs.kernel
    def wrong(x):
        if x > 0:
            return math.exp(x) + sum(k for k in range(3))
        return x

    with pytest.raises(fs.KernelError, match=r"\[wrong\] GeneratorExp is not supported") as caught:
        wrong(X)
    heading, line, caret, _ = str(caught.value).splitlines()
    assert f"line {wrong.__wrapped__.__code__.co_firstlineno + 3} " in heading
    assert line[caret.index("^") :].startswith("(k for")


def mutated(rng, text, words):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.integers(1, 4)):
        k, count = rng.integers(len(tokens)), rng.integers(2)
        tokens[k : k + rng.integers(2) + (not count)] = [rng.choice(words)] * count
    return "".join(tokens)


@pytest.mark.parametrize("seed", range(8))
def test_fuzzed_c_gives_results_or_clean_errors(seed):
    rng, bodies = np.random.default_rng(seed), list(LANGUAGE)
    words = [
        *re.findall(r"\w+|\S", PREAMBLE + " ".join(bodies)),
        "\n",
        "\x00",
        "é",
        '"',
        "void",
        "auto",
    ]
    outcomes = set()
    for _ in range(60):
        body, preamble, way = rng.choice(bodies), PREAMBLE, rng.integers(5)
        if way == 0:
            body = " ".join(rng.choice(words, rng.integers(1, 12)))
        elif way == 1:
            preamble = mutated(rng, preamble, words)
        else:
            body = mutated(rng, body, words)
        try:
            kernel = fs.elementwise("T x, int32 n, raw T grid", "T y", body, preamble=preamble)
            code = fs.explain(kernel, X, N, GRID).code()  # not run, since a loop may never end
            outcomes.add("result" if "define" in code else "input")
        except fs.KernelError:
            outcomes.add("error")
    assert {"result", "error"} <= outcomes


SAMPLE = """
import math
def helper(v, by=2):
    return v * by, -v
def sample(x, n, grid):
    total, other = helper(x)
    for k in range(1, len(grid), 2):
        if 0 < k < n and not x > 1.5:
            continue
        total += grid[k, -1] ** 2 / grid.shape[0] if n % 2 else math.exp(other)
    while total > 9:
        total //= 2
    grid[0, 0] += max(n << 1, 3)
    return total, int(abs(x))
"""


@pytest.mark.parametrize("seed", range(2))
def test_fuzzed_python_gives_results_or_clean_errors(seed, tmp_path):
    rng, outcomes = np.random.default_rng(seed), set()
    words = [*re.findall(r"\w+", SAMPLE), *"+-*/.,&~@", "None", "'s'", "()", "[]", "break", "1e999"]
    head, _, body = SAMPLE.partition("    total, other")
    for k in range(300):
        path = tmp_path / f"sample{k}.py"
        path.write_text(f"{head}    total, other{mutated(rng, body, words)}")
        try:
            with warnings.catch_warnings(action="ignore"):
                function = runpy.run_path(str(path))["sample"]
        except (SyntaxError, NameError):
            continue
        try:
            fs.explain(fs.kernel(function), X, N, fs.asarray(GRID)).code()
            outcomes.add("result")
        except fs.KernelError:
            outcomes.add("error")
    assert outcomes == {"result", "error"}


@pytest.mark.parametrize("loop", ["", "for (int k = 0; k < 1; ++k)"])
def test_a_name_means_only_what_the_kernel_declares(loop):
    body = f"T half = 0.5; assert(x < 9); {loop} y = half * x + index * i + size * _ind.size()"
    found = fs.elementwise("T x, int32 index, int32 size", "T y", body)(X, N, 10)
    assert_allclose(found, X / 2 + N * np.arange(4) + 40)


@pytest.mark.parametrize(
    ("name", "reference", "points"),
    [
        ("erfcx", special.erfcx, [-5, 0, 0.3, 24, 26, 1e200, np.inf]),
        ("erfcinv", special.erfcinv, [0, 1e-300, 1e-9, 0.3, 0.9, 1.5, 2 - 1e-12, 2, 3]),
        ("erfinv", special.erfinv, [-1, -0.7, 0, 1e-20, 1e-7, 0.3, 1 - 1e-15, 1, 2]),
        ("normcdfinv", special.ndtri, [0, 1e-100, 0.4, 0.99, 1]),
    ],
)
def test_cudas_error_functions(name, reference, points):
    function = fs.elementwise("T x", "T y", f"y = {name}(x)")
    assert_allclose(function(np.array(points)), reference(points), 1e-12)
    assert fs.gradcheck(function, np.array([1e-3, 0.5, 0.8]))
