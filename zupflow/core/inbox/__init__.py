"""The operator inbox: waiting conversations, assignment, notes and search."""
