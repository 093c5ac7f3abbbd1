"""library/cpu/gemm.hpp"""

from codegen.model import Kernel

KERNELS: tuple[Kernel, ...] = ()
