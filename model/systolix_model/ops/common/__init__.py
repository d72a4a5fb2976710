"""Base classes, numpy kernels and helper types that several operators share."""
