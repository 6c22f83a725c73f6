"""The guards for people who write their own agent in Python. Import them from `loopguard`."""
