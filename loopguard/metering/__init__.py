"""What every source of usage shares: prices, one count for each request, and the classes of a failed one."""
