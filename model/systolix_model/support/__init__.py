"""Utilities that are independent of networks: errors, progress, file output and templates."""
