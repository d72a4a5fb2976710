"""Passes that rewrite the operation graph in place, before it is lowered to layers."""
