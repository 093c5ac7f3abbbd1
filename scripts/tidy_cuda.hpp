// The intrinsics that nvcc has and clang lacks, declared so that clang-tidy can parse their users.
#pragma once

__device__ float __ldca(const float* place);
__device__ void __stcg(float* place, float value);
