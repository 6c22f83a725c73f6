"""The terminal and the standard streams: output that never blocks, the live view, and questions."""
