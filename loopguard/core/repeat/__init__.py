"""The repeat guard: `fingerprint` reduces each tool call to a step, and `tracker` finds the steps that repeat."""
