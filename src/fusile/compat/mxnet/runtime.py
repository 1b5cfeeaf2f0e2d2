"""Which of the original's build options a program can count on."""

from typing import NamedTuple

from fusile.compat.mxnet.context import num_gpus

_PRESENT = "LAPACK OPENCV INT64_TENSOR_SIZE"
_ABSENT = """CUDNN NCCL CUDA_RTC TENSORRT OPENMP F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL
BLAS_APPLE MKLDNN CAFFE PROFILER DIST_KVSTORE SIGNAL_HANDLER DEBUG TVM_OP"""


class Feature(NamedTuple):
    name: str
    enabled: bool


def feature_list() -> list[Feature]:
    fixed = [Feature(x, x in _PRESENT.split()) for x in f"{_PRESENT} {_ABSENT}".split()]
    return [Feature("CUDA", num_gpus() > 0), *fixed]


class Features(dict):
    def __init__(self) -> None:
        super().__init__({x.name: x for x in feature_list()})

    def is_enabled(self, feature_name: str) -> bool:
        if (found := self.get(feature_name.upper())) is None:
            raise RuntimeError(f"the features are {', '.join(self)}; got {feature_name!r}")
        return found.enabled
