"""Meter and gate any program at its model API, through a relay on loopback that the SDKs' variables point to.

`relay.Relay` is what the supervisor uses. The first connection starts `server`, in a process of its own.
"""
