"""Versions, leases, batching and metrics. They know `Runner`, not TensorFlow."""
