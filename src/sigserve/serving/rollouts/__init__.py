"""Try a new version on real traffic before it takes over.

A `record` has what was decided for a model, and says which version is the old one. While a newer one is
loaded beside that, a `canary` chooses the version of each request, and hands a sample to `shadows`, which
finds time for `shadow_calls` to `replay` it on the other one. `evidence` counts what they find in the
metrics, which the workers add up, and `verdict` holds that against the thresholds. `control` takes the
decisions, and `standing` has every worker follow them.
"""
