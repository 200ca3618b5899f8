"""One Protocol per external resource. Each docstring states what implementations guarantee."""
