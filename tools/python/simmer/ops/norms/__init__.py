"""Norms, alone and with what follows them."""
