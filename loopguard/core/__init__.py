"""Events in, verdict out: no I/O and no clock of its own."""
