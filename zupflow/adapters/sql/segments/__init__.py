"""The stores of segments and contact imports."""
