"""A float network, with all of ONNX Runtime's optimisations."""

from exchange import read_task, time_fastest_call, write_result
from sessions import make_session_function

task = read_task()
network = make_session_function(task.model)
logits, seconds = time_fastest_call(lambda: network(task.images))
write_result(logits=logits, seconds=seconds)
