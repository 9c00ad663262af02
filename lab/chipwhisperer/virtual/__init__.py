"""Models of the scopes, through which the real bench's code drives the simulator."""
