"""The operations: each public function with its PyTorch operator."""
