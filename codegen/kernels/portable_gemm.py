"""library/gpu/gemm.hpp"""

from codegen.model import Kernel

KERNELS: tuple[Kernel, ...] = ()
