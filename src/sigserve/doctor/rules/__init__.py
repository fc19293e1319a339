"""Every rule, in the order in which they are applied."""

from __future__ import annotations

from sigserve.doctor.rules.keras import keras_files, keras_layers
from sigserve.doctor.rules.loading import (
    contrib_op,
    device_pinned,
    gpu_only_kernel,
    lost_bytes,
    missing_asset,
    missing_op,
    newer_producer,
    py_func,
    retired_op,
    table_not_initialized,
    training_leftovers,
    unrestored_variables,
)
from sigserve.doctor.rules.location import layout
from sigserve.doctor.rules.packaging import containers, hugging_face, wrong_tags
from sigserve.doctor.rules.signature import (
    composite_signature,
    dangling_signature,
    frozen_ref_ops,
    input_pipeline,
    no_default_signature,
    no_signature,
    overridden,
    training_mode,
    unfed_placeholder,
)
from sigserve.doctor.rules.warnings import bad_weights, not_batchable, random_output, risky_op, trial

_KERAS = (
    keras_files.keras_archive,
    keras_files.keras_file,
    keras_files.keras_weights_only,
    keras_layers.keras_version_config,
    keras_layers.keras_custom_layer,
    keras_layers.keras_lambda,
    keras_files.keras_compile_objects,
    keras_files.keras_h5py_decode,
)
RULES = (
    # Where the model is, and what it is packed in.
    layout.remote_fs,
    layout.needs_tensorflow,
    layout.archive_or_nested,
    layout.wrong_path,
    layout.no_version_dir,
    layout.checkpoint_prefix,
    layout.server_config,
    *_KERAS,
    keras_files.keras3_legacy_savedmodel,
    containers.graph_too_big,
    containers.frozen_graph,
    containers.bare_checkpoint,
    containers.session_bundle,
    containers.hub_module,
    hugging_face.hugging_face,
    wrong_tags.wrong_tags,
    # Signatures come next, since they decide which of the later faults matter.
    frozen_ref_ops.frozen_ref_ops,
    overridden.overrides,
    no_signature.no_signature,
    dangling_signature.dangling_signature,
    input_pipeline.input_pipeline,
    unfed_placeholder.unfed_placeholder,
    no_default_signature.no_default_signature,
    composite_signature.composite_signature,
    training_mode.training_mode,
    # What loading needs. These look for initializers, so they precede the rules that prune.
    table_not_initialized.table_not_initialized,
    unrestored_variables.unrestored_variables,
    lost_bytes.lfs_pointer,
    lost_bytes.half_copied,
    lost_bytes.damaged_file,
    missing_asset.missing_asset,
    training_leftovers.training_leftovers,
    contrib_op.contrib_op,
    missing_op.missing_op,
    py_func.py_func,
    newer_producer.newer_producer,
    retired_op.retired_op,
    device_pinned.device_pinned,
    gpu_only_kernel.gpu_only_kernel,
    # What loads, but deserves a word.
    random_output.random_output,
    bad_weights.bad_weights,
    risky_op.risky_op,
    not_batchable.not_batchable,
    trial.trial_failed,
    trial.runtime_drift,
)
KERAS_RULES = (layout.archive_or_nested, *_KERAS, *keras_layers.WITHOUT_A_GRAPH)
"""Those for a Keras file, which has no graph until it is built."""
HUGGING_FACE_RULES = (layout.archive_or_nested, hugging_face.hugging_face)
RULES_BY_NAME = {rule.name: rule for rule in RULES}
