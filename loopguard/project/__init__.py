"""What loopguard knows of a project: its repository, tasks, tests and generated folders."""
