"""Starts and ends commands so that nothing outlives its cycle."""
