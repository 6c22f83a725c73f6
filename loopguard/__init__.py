"""Five caps and a human gate around an agent's loop."""
