"""The cycle model: predicts a program's cycles and bus traffic from its commands alone.

`engines` and `write_port` are the processes of a discrete-event simulation (`events`). They use the
delays of `spec.timing`, and the bus `traffic` of each command.
"""
