"""Passes that fuse and rewrite the layers of the layer graph in place."""
