"""The layer-level IR: a float `network`, its quantized form (`fixed`), and the `model` wrapper."""
