"""Other libraries' calls, adapted to the inputs and outputs of the operations' cases."""
