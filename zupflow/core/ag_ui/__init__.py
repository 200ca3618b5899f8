"""AG-UI 1.0: its run input, its events and its interrupts."""
