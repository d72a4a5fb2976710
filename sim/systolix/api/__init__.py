"""The public functions, which the commands call. They connect the model, hardware and simulation
packages. Most begin with `job.prepare`, which loads the model and opens its samples.
"""
