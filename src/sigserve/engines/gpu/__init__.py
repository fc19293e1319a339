"""ONNX Runtime on a GPU.

`providers` lists the execution providers, and `finding` says which of them has a device here. `backend` runs
a model on one, after `rewriting` has made it refuse what the processor refuses. The trials are in
`selection/gpu_trials`. Only the process that runs a model opens its device, so no fork inherits one.
"""
