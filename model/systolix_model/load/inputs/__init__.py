"""Reads samples from arrays, image files and directories, with their preprocessing and labels."""
