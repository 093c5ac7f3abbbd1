"""A Llama decoder layer in FP8 beside bf16 under torch.compile: `python -m benchmarks.layer`."""
