"""The tensor class. Its methods are the array functions."""

from __future__ import annotations

import builtins

from fusile._base import dtypes
from fusile._graph import elementwise as maps
from fusile._tensor import backward as _backward
from fusile._tensor import gradients, indexing, rebinding, storage
from fusile._tensor.functions import (
    blas,
    conversion,
    data_types,
    elementwise,
    in_place,
    manipulation,
    matrices,
    methods,
    numpy_dispatch,
    operators,
    picking,
    products,
    spellings,
)
from fusile._tensor.functions.arguments import Operand
from fusile._tensor.functions.operators import all_forms, arithmetic, forward
from fusile._tensor.functions.sizes import Size, size_of


class Tensor(storage.TensorBase):
    """An array whose operations are fused into kernels when a value is needed."""

    __slots__ = ()

    __init__ = conversion.construct
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    @property
    def size(self) -> Size:
        """The number of elements. As in PyTorch, `size()` is the shape and `size(0)` a length."""
        return size_of(self.shape)

    @property
    def itemsize(self) -> builtins.int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        """The bytes that the elements take once they are stored."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return manipulation.transpose(self)

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes exchanged."""
        return matrices.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The tensor itself if it is real, and otherwise a read-only copy of its real part."""
        is_complex = self.dtype in dtypes.COMPLEXES
        return storage.read_only(elementwise.real(self)) if is_complex else self

    @property
    def imag(self) -> Tensor:
        """A read-only copy of the imaginary part."""
        return storage.read_only(elementwise.imag(self))

    @property
    def strides(self) -> tuple[builtins.int, ...]:
        """The steps between elements in bytes, as NumPy would have them."""
        return tuple(n * self.dtype.itemsize for n in manipulation.element_strides(self))

    numel = methods.numel
    dim = methods.dim
    is_contiguous = manipulation.is_contiguous

    # Gradients
    @property
    def requires_grad(self) -> builtins.bool:
        """Whether gradients reach this tensor."""
        return gradients.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, wanted: builtins.bool) -> None:
        gradients.set_requires_grad(self, wanted)

    @property
    def grad(self) -> Tensor | None:
        """What `backward()` has added up for this tensor, or None."""
        return gradients.get_grad(self)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        gradients.set_grad(self, grad)

    @property
    def data(self) -> Tensor:
        """A view that gradients do not pass through. Assigning to it swaps in other elements."""
        return storage.detached(self)

    @data.setter
    def data(self, value: Operand) -> None:
        rebinding.set_data(self, value)

    @property
    def is_leaf(self) -> builtins.bool:
        """False for a result that gradients pass through, and True for any other tensor."""
        return storage.is_leaf(self, storage.read(self)) or not self.requires_grad

    requires_grad_ = methods.requires_grad_
    backward = _backward.backward
    register_hook = _backward.register_hook
    retain_grad = _backward.retain_grad
    detach = storage.detached
    detach_ = methods.detach_

    # Python's and NumPy's protocols
    __array__ = conversion.as_array
    __array_ufunc__ = numpy_dispatch.apply_ufunc
    __array_function__ = numpy_dispatch.apply_function
    __array_namespace__ = conversion.namespace
    __torch_function__: classmethod = classmethod(operators.refuse_pytorch)
    __dlpack__ = conversion.to_dlpack
    __dlpack_device__ = conversion.dlpack_device
    __bool__ = conversion.to_bool
    __int__ = conversion.to_int
    __float__ = conversion.to_float
    __complex__ = conversion.to_complex
    __index__ = conversion.to_index
    __round__ = conversion.rounded
    __len__ = conversion.length
    __iter__ = conversion.rows
    __contains__ = operators.contains
    __repr__ = conversion.describe
    __format__ = conversion.formatted
    __getstate__ = conversion.get_state
    __setstate__ = conversion.set_state
    __copy__ = conversion.shallow_copy
    __deepcopy__ = conversion.deep_copy
    __hash__ = object.__hash__

    # Operators
    __add__, __radd__, __iadd__ = arithmetic(elementwise.add, maps.ADD)
    __sub__, __rsub__, __isub__ = arithmetic(elementwise.subtract, maps.SUBTRACT)
    __mul__, __rmul__, __imul__ = arithmetic(elementwise.multiply, maps.MULTIPLY)
    __truediv__, __rtruediv__, __itruediv__ = arithmetic(elementwise.divide, maps.DIVIDE)
    __floordiv__, __rfloordiv__, __ifloordiv__ = all_forms(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = all_forms(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = all_forms(elementwise.pow)
    __matmul__, __rmatmul__, __imatmul__ = all_forms(matrices.matmul)
    __and__, __rand__, __iand__ = all_forms(elementwise.bitwise_and)
    __or__, __ror__, __ior__ = all_forms(elementwise.bitwise_or)
    __xor__, __rxor__, __ixor__ = all_forms(elementwise.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = all_forms(elementwise.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = all_forms(elementwise.bitwise_right_shift)
    __eq__ = forward(elementwise.equal)  # type: ignore[assignment]
    __ne__ = forward(elementwise.not_equal)  # type: ignore[assignment]
    __lt__ = forward(elementwise.less)
    __le__ = forward(elementwise.less_equal)
    __gt__ = forward(elementwise.greater)
    __ge__ = forward(elementwise.greater_equal)
    __divmod__ = operators.divide_with_remainder
    __neg__ = elementwise.negative
    __pos__ = elementwise.positive
    __abs__ = elementwise.abs
    __invert__ = elementwise.bitwise_invert

    # Conversions
    item = conversion.item
    tolist = conversion.tolist
    numpy = conversion.numpy
    to_device = conversion.to_device
    astype = data_types.astype
    to = methods.to
    type_as = methods.type_as
    cpu = methods.cpu
    cuda = methods.cuda
    copy = clone = methods.copy
    contiguous = methods.contiguous
    half = methods.as_float16
    float = methods.as_float32
    double = methods.as_float64
    int = methods.as_int32
    long = methods.as_int64
    bool = methods.as_bool

    # New tensors like this one
    new_zeros = spellings.new_zeros
    new_ones = spellings.new_ones
    new_empty = spellings.new_empty
    new_full = spellings.new_full
    new_tensor = spellings.new_tensor

    # Shapes and positions
    reshape = methods.reshape
    view = methods.view
    transpose = spellings.transpose_method
    permute = methods.permute
    expand = methods.expand
    reshape_as = methods.reshape_as
    view_as = methods.view_as
    expand_as = methods.expand_as
    unflatten = methods.unflatten
    t = methods.t
    ravel = manipulation.ravel
    flatten = spellings.flatten_method
    squeeze = spellings.squeeze_method
    unsqueeze = spellings.expand_dims
    swapaxes = spellings.swapaxes
    flip = spellings.flip_method
    split = methods.split
    chunk = spellings.chunk
    unbind = spellings.unstack
    repeat = spellings.repeat_method
    repeat_interleave = spellings.repeat
    take = spellings.take
    index_select = methods.index_select
    gather = picking.gather
    scatter = picking.scatter
    scatter_add = picking.scatter_add
    index_add = methods.index_add
    nonzero = spellings.nonzero
    argsort = spellings.argsort
    topk = spellings.topk
    masked_fill = methods.masked_fill

    # Matrices
    matmul = matrices.matmul
    dot = matrices.dot
    outer = products.outer
    mm = blas.mm
    mv = blas.mv
    ger = blas.ger
    bmm = blas.bmm
    addmm, addmm_ = blas.addmm, blas.addmm_
    addmv, addmv_ = blas.addmv, blas.addmv_
    addr, addr_ = blas.addr, blas.addr_
    addbmm, addbmm_ = blas.addbmm, blas.addbmm_
    baddbmm, baddbmm_ = blas.baddbmm, blas.baddbmm_
    diagonal = spellings.diagonal
    trace = matrices.trace
    tril = spellings.tril
    triu = spellings.triu

    # Reductions
    sum = spellings.sum
    prod = spellings.prod
    mean = spellings.mean
    var = spellings.var
    std = spellings.std
    max = spellings.max
    amax = spellings.amax
    min = spellings.min
    amin = spellings.amin
    argmax = spellings.argmax
    argmin = spellings.argmin
    any = spellings.any
    all = spellings.all
    cumsum = spellings.cumsum
    cumprod = spellings.cumprod
    norm = methods.norm
    logsumexp = spellings.logsumexp
    softmax = spellings.softmax
    log_softmax = spellings.log_softmax

    # Elementwise
    add = spellings.add
    sub = spellings.subtract
    mul = elementwise.multiply
    div = spellings.divide
    pow = elementwise.pow
    neg = elementwise.negative
    abs = elementwise.abs
    sign = elementwise.sign
    conj = elementwise.conj
    angle = elementwise.angle
    square = elementwise.square
    reciprocal = elementwise.reciprocal
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    exp = elementwise.exp
    expm1 = elementwise.expm1
    log = elementwise.log
    log1p = elementwise.log1p
    log2 = elementwise.log2
    log10 = elementwise.log10
    sin = elementwise.sin
    cos = elementwise.cos
    tan = elementwise.tan
    tanh = elementwise.tanh
    sigmoid = elementwise.sigmoid
    erf = elementwise.erf
    erfc = elementwise.erfc
    lgamma = elementwise.lgamma
    digamma = elementwise.digamma
    relu = elementwise.relu
    floor = elementwise.floor
    ceil = elementwise.ceil
    round = elementwise.round
    clip = clamp = elementwise.clip
    eq = elementwise.equal
    ne = elementwise.not_equal
    lt = elementwise.less
    le = elementwise.less_equal
    gt = elementwise.greater
    ge = elementwise.greater_equal
    isnan = elementwise.isnan
    isinf = elementwise.isinf
    isfinite = elementwise.isfinite

    # In place
    add_ = in_place.add_
    sub_ = in_place.sub_
    mul_ = in_place.mul_
    div_ = spellings.div_
    addcmul_ = in_place.addcmul_
    addcdiv_ = in_place.addcdiv_
    lerp_ = in_place.lerp_
    clamp_ = in_place.clamp_
    zero_ = in_place.zero_
    fill_ = fill = in_place.fill_
    copy_ = in_place.copy_
    masked_fill_ = in_place.masked_fill_
    index_add_ = in_place.index_add_
    scatter_ = in_place.scatter_
    scatter_add_ = in_place.scatter_add_
    uniform_ = in_place.uniform_
    normal_ = in_place.normal_
    sort = spellings.sort_method


storage.TensorBase._result_type = Tensor
