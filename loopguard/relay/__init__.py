"""Meter and gate any program at its model API, through a relay on loopback that the SDKs' variables point to.

`relay.Relay` is what the supervisor uses. Until a program connects, only it, `destinations` and `network` are loaded.
The first connection loads `traffic`, which decides in the supervisor's process, and starts `server` in another.
"""
