"""What every operation shares: arguments, operands, and the way into the extension module."""
