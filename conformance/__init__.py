"""A test suite for each port. To test an implementation, subclass it and supply its fixtures."""
