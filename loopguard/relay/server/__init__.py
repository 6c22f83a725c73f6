"""The relay's process. Nothing else in loopguard imports this package, or aiohttp."""
