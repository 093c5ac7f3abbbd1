"""The names of the libraries that are measured."""

OURS = "quantkernels"
CUDNN = "cuDNN"
CUDNN_FP8 = "cuDNN-FP8"
SDPA_FLASH = "SDPA-flash"
FLASH_ATTENTION_3 = "FlashAttention-3"
CUBLAS = "cuBLAS"
CUBLASLT = "cuBLASLt"
DEEPGEMM = "DeepGEMM"
COMPILED = "torch.compile"
EAGER = "PyTorch"

# Each peer's Python module.
PEERS = {
    CUDNN: "torch",
    CUDNN_FP8: "jax",
    SDPA_FLASH: "torch",
    FLASH_ATTENTION_3: "flash_attn_interface",
    CUBLAS: "torch",
    CUBLASLT: "torch",
    DEEPGEMM: "deep_gemm",
    COMPILED: "triton",
    EAGER: "torch",
}
