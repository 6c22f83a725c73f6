"""What outlives a process: journals, locks and logs."""
