"""One file per operation, found by its name. Each defines `cases(device)`, which yields `Case`s."""
