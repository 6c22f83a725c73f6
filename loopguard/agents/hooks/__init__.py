"""How agents reach the supervisor: the launcher, the hook, and the sockets that they talk to."""
