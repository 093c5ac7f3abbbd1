"""What the operations must compute, written with PyTorch alone."""
