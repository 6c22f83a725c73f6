"""Meter and gate any program at its model API, as a proxy on loopback that reads only the model hosts' traffic.

`relay.Relay` is what the supervisor uses. The first connection starts `server`, in a process of its own.
"""
