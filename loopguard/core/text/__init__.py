"""Text for people and from programs: quantities in words, JSON in prose, and secrets to hide."""
