"""The front end's intermediate representations: the operation graph and the layer graph."""
