"""The fields of the messages that a server needs, for `declared`. A test holds them to the real ones.

A field is `number type name`, followed by `in` and its oneof if it has one. A type ends in `[]` for a list,
`{}` for a map from strings, and `?` if it is optional. A value of an enum is `number name`.

What travels between clients and a server is whole. Of the messages that describe a TensorFlow graph or
session, only those fields are here that it takes to find a model, and to hold the signatures of one.
"""

CORE_MESSAGES = {
    "TensorProto": (
        "1 DataType dtype, 2 TensorShapeProto tensor_shape, 3 int32 version_number, 4 bytes tensor_content, "
        "5 float[] float_val, 6 double[] double_val, 7 int32[] int_val, 8 bytes[] string_val, "
        "9 float[] scomplex_val, 10 int64[] int64_val, 11 bool[] bool_val, 12 double[] dcomplex_val, "
        "13 int32[] half_val, 14 ResourceHandleProto[] resource_handle_val, "
        "15 VariantTensorDataProto[] variant_val, 16 uint32[] uint32_val, 17 uint64[] uint64_val, "
        "18 bytes float8_val"
    ),
    "TensorShapeProto": "2 TensorShapeProto.Dim[] dim, 3 bool unknown_rank",
    "TensorShapeProto.Dim": "1 int64 size, 2 string name",
    "ResourceHandleProto": (
        "1 string device, 2 string container, 3 string name, 4 uint64 hash_code, 5 string maybe_type_name, "
        "6 ResourceHandleProto.DtypeAndShape[] dtypes_and_shapes"
    ),
    "ResourceHandleProto.DtypeAndShape": "1 DataType dtype, 2 TensorShapeProto shape",
    "VariantTensorDataProto": "1 string type_name, 2 bytes metadata, 3 TensorProto[] tensors",
    "Example": "1 Features features",
    "Features": "1 Feature{} feature",
    "Feature": (
        "1 BytesList bytes_list in kind, 2 FloatList float_list in kind, 3 Int64List int64_list in kind"
    ),
    "BytesList": "1 bytes[] value",
    "FloatList": "1 float[] value",
    "Int64List": "1 int64[] value",
    "SignatureDef": (
        "1 TensorInfo{} inputs, 2 TensorInfo{} outputs, 3 string method_name, 4 TensorProto{} defaults"
    ),
    "TensorInfo": (
        "1 string name in encoding, 2 DataType dtype, 3 TensorShapeProto tensor_shape, "
        "4 TensorInfo.CooSparse coo_sparse in encoding, "
        "5 TensorInfo.CompositeTensor composite_tensor in encoding"
    ),
    "TensorInfo.CooSparse": (
        "1 string values_tensor_name, 2 string indices_tensor_name, 3 string dense_shape_tensor_name"
    ),
    "TensorInfo.CompositeTensor": "1 TypeSpecProto type_spec, 2 TensorInfo[] components",
    "TypeSpecProto": (
        "1 TypeSpecProto.TypeSpecClass type_spec_class, 2 StructuredValue type_state, "
        "3 string type_spec_class_name, 4 int32 num_flat_components"
    ),
    "StructuredValue": (
        "1 NoneValue none_value in kind, 11 double float64_value in kind, 12 sint64 int64_value in kind, "
        "13 string string_value in kind, 14 bool bool_value in kind, "
        "31 TensorShapeProto tensor_shape_value in kind, 32 DataType tensor_dtype_value in kind, "
        "33 TensorSpecProto tensor_spec_value in kind, 34 TypeSpecProto type_spec_value in kind, "
        "35 BoundedTensorSpecProto bounded_tensor_spec_value in kind, 51 ListValue list_value in kind, "
        "52 TupleValue tuple_value in kind, 53 DictValue dict_value in kind, "
        "54 NamedTupleValue named_tuple_value in kind, 55 TensorProto tensor_value in kind, "
        "56 TensorProto numpy_value in kind"
    ),
    "NoneValue": "",
    "TensorSpecProto": "1 string name, 2 TensorShapeProto shape, 3 DataType dtype",
    "BoundedTensorSpecProto": (
        "1 string name, 2 TensorShapeProto shape, 3 DataType dtype, 4 TensorProto minimum, "
        "5 TensorProto maximum"
    ),
    "ListValue": "1 StructuredValue[] values",
    "TupleValue": "1 StructuredValue[] values",
    "DictValue": "1 StructuredValue{} fields",
    "NamedTupleValue": "1 string name, 2 PairValue[] values",
    "PairValue": "1 string key, 2 StructuredValue value",
    "AssetFileDef": "1 TensorInfo tensor_info, 2 string filename",
    "AttrValue": (
        "1 AttrValue.ListValue list in value, 2 bytes s in value, 3 int64 i in value, 4 float f in value, "
        "5 bool b in value, 6 DataType type in value, 7 TensorShapeProto shape in value, "
        "8 TensorProto tensor in value, 9 string placeholder in value, 10 NameAttrList func in value"
    ),
    "AttrValue.ListValue": (
        "2 bytes[] s, 3 int64[] i, 4 float[] f, 5 bool[] b, 6 DataType[] type, 7 TensorShapeProto[] shape, "
        "8 TensorProto[] tensor, 9 NameAttrList[] func"
    ),
    "NameAttrList": "1 string name, 2 AttrValue{} attr",
    "BundleEntryProto": (
        "1 DataType dtype, 2 TensorShapeProto shape, 3 int32 shard_id, 4 int64 offset, 5 int64 size, "
        "7 TensorSliceProto[] slices"
    ),
    "TensorSliceProto": "",
    "BundleHeaderProto": "1 int32 num_shards",
    "FunctionDef": "1 OpDef signature, 3 NodeDef[] node_def",
    "OpDef": "1 string name",
    "NodeDef": "1 string name, 2 string op, 3 string[] input, 4 string device, 5 AttrValue{} attr",
    "GraphDef": "1 NodeDef[] node, 2 FunctionDefLibrary library, 3 int32 version, 4 VersionDef versions",
    "FunctionDefLibrary": "1 FunctionDef[] function",
    "VersionDef": "1 int32 producer, 2 int32 min_consumer, 3 int32[] bad_consumers",
    "MetaGraphDef": (
        "1 MetaGraphDef.MetaInfoDef meta_info_def, 2 GraphDef graph_def, 3 SaverDef saver_def, "
        "4 CollectionDef{} collection_def, 5 SignatureDef{} signature_def, 6 AssetFileDef[] asset_file_def, "
        "7 SavedObjectGraph object_graph_def"
    ),
    "MetaGraphDef.MetaInfoDef": (
        "1 string meta_graph_version, 2 OpList stripped_op_list, 4 string[] tags, "
        "5 string tensorflow_version, 6 string tensorflow_git_version, 7 bool stripped_default_attrs"
    ),
    "OpList": "1 OpDef[] op",
    "SaverDef": "",
    "CollectionDef": "",
    "SavedObjectGraph": "",
    "SavedModel": "1 int64 saved_model_schema_version, 2 MetaGraphDef[] meta_graphs",
    "SavedTensorSlices": "1 SavedTensorSliceMeta meta",
    "SavedTensorSliceMeta": "1 SavedSliceMeta[] tensor",
    "SavedSliceMeta": "1 string name, 2 TensorShapeProto shape, 3 DataType type",
    "TrackableObjectGraph": "",
    "VariableDef": "",
    "ConfigProto": (
        "2 int32 intra_op_parallelism_threads, 5 int32 inter_op_parallelism_threads, 6 GPUOptions gpu_options"
    ),
    "GPUOptions": "1 double per_process_gpu_memory_fraction",
    "RunOptions": "2 int64 timeout_in_ms",
    "NamedTensorProto": "1 string name, 2 TensorProto tensor",
}
CORE_ENUMS = {
    "DataType": (
        "0 DT_INVALID, 1 DT_FLOAT, 2 DT_DOUBLE, 3 DT_INT32, 4 DT_UINT8, 5 DT_INT16, 6 DT_INT8, 7 DT_STRING, "
        "8 DT_COMPLEX64, 9 DT_INT64, 10 DT_BOOL, 11 DT_QINT8, 12 DT_QUINT8, 13 DT_QINT32, 14 DT_BFLOAT16, "
        "15 DT_QINT16, 16 DT_QUINT16, 17 DT_UINT16, 18 DT_COMPLEX128, 19 DT_HALF, 20 DT_RESOURCE, "
        "21 DT_VARIANT, 22 DT_UINT32, 23 DT_UINT64, 24 DT_FLOAT8_E5M2, 25 DT_FLOAT8_E4M3FN, "
        "26 DT_FLOAT8_E4M3FNUZ, 27 DT_FLOAT8_E4M3B11FNUZ, 28 DT_FLOAT8_E5M2FNUZ, 29 DT_INT4, 30 DT_UINT4, "
        "31 DT_INT2, 32 DT_UINT2, 33 DT_FLOAT4_E2M1FN"
    ),
    "TypeSpecProto.TypeSpecClass": (
        "0 UNKNOWN, 1 SPARSE_TENSOR_SPEC, 2 INDEXED_SLICES_SPEC, 3 RAGGED_TENSOR_SPEC, 4 TENSOR_ARRAY_SPEC, "
        "5 DATA_DATASET_SPEC, 6 DATA_ITERATOR_SPEC, 7 OPTIONAL_SPEC, 8 PER_REPLICA_SPEC, 9 VARIABLE_SPEC, "
        "10 ROW_PARTITION_SPEC, 12 REGISTERED_TYPE_SPEC, 13 EXTENSION_TYPE_SPEC"
    ),
}
SERVING_MESSAGES = {
    "PredictRequest": (
        "1 ModelSpec model_spec, 2 .tensorflow.TensorProto{} inputs, 3 string[] output_filter, "
        "5 PredictStreamedOptions predict_streamed_options, 6 bytes? client_id, "
        "7 PredictRequest.RequestOptions? request_options"
    ),
    "ModelSpec": (
        "1 string name, 2 .google.protobuf.Int64Value version in version_choice, 3 string signature_name, "
        "4 string version_label in version_choice"
    ),
    "PredictStreamedOptions": (
        "1 PredictStreamedOptions.RequestState request_state, 2 int32{} split_dimensions, "
        "3 bool return_single_response"
    ),
    "PredictRequest.RequestOptions": (
        "1 bytes? client_id, 2 PredictRequest.RequestOptions.DeterministicMode? deterministic_mode, "
        "3 bool? return_additional_arrays_from_prefill, 4 int64[] return_stoptokens, "
        "6 int64? max_cache_length, 9 bool? return_all_stoptokens, "
        "13 PredictRequest.RequestOptions.Handshake? handshake"
    ),
    "PredictRequest.RequestOptions.Handshake": "1 int64 estimated_payload_bytes",
    "PredictResponse": "1 .tensorflow.TensorProto{} outputs, 2 ModelSpec model_spec",
    "ClassificationRequest": "1 ModelSpec model_spec, 2 Input input",
    "Input": "1 ExampleList example_list in kind, 2 ExampleListWithContext example_list_with_context in kind",
    "ExampleList": "1 .tensorflow.Example[] examples",
    "ExampleListWithContext": "1 .tensorflow.Example[] examples, 2 .tensorflow.Example context",
    "ClassificationResponse": "1 ClassificationResult result, 2 ModelSpec model_spec",
    "ClassificationResult": "1 Classifications[] classifications",
    "Classifications": "1 Class[] classes",
    "Class": "1 string label, 2 float score",
    "GetModelMetadataRequest": "1 ModelSpec model_spec, 2 string[] metadata_field",
    "GetModelMetadataResponse": "1 ModelSpec model_spec, 2 .google.protobuf.Any{} metadata",
    "GetModelStatusRequest": "1 ModelSpec model_spec",
    "GetModelStatusResponse": "1 ModelVersionStatus[] model_version_status",
    "ModelVersionStatus": "1 int64 version, 2 ModelVersionStatus.State state, 3 StatusProto status",
    "StatusProto": "1 .tensorflow.error.Code error_code, 2 string error_message",
    "ModelServerConfig": (
        "1 ModelConfigList model_config_list in config, 2 .google.protobuf.Any custom_model_config in config"
    ),
    "ModelConfigList": "1 ModelConfig[] config",
    "ModelConfig": (
        "1 string name, 2 string base_path, 3 ModelType model_type, 4 string model_platform, "
        "6 LoggingConfig logging_config, "
        "7 FileSystemStoragePathSourceConfig.ServableVersionPolicy model_version_policy, "
        "8 int64{} version_labels"
    ),
    "LoggingConfig": (
        "1 LogCollectorConfig log_collector_config, 2 SamplingConfig sampling_config, "
        "3 .google.protobuf.Any custom_logging_config"
    ),
    "LogCollectorConfig": "1 string type, 2 string filename_prefix",
    "SamplingConfig": (
        "1 double sampling_rate, 2 int32 attributes, 3 PerTaskSamplingConfig[] per_task_sampling_configs"
    ),
    "PerTaskSamplingConfig": "1 string dc, 2 int32? task_index, 3 double sampling_rate",
    "FileSystemStoragePathSourceConfig": "",
    "FileSystemStoragePathSourceConfig.ServableVersionPolicy": (
        "100 FileSystemStoragePathSourceConfig.ServableVersionPolicy.Latest latest in policy_choice, "
        "101 FileSystemStoragePathSourceConfig.ServableVersionPolicy.All all in policy_choice, "
        "102 FileSystemStoragePathSourceConfig.ServableVersionPolicy.Specific specific in policy_choice"
    ),
    "FileSystemStoragePathSourceConfig.ServableVersionPolicy.Latest": "1 uint32 num_versions",
    "FileSystemStoragePathSourceConfig.ServableVersionPolicy.All": "",
    "FileSystemStoragePathSourceConfig.ServableVersionPolicy.Specific": "1 int64[] versions",
    "MultiInferenceRequest": "1 InferenceTask[] tasks, 2 Input input",
    "InferenceTask": "1 ModelSpec model_spec, 2 string method_name",
    "MultiInferenceResponse": "1 InferenceResult[] results",
    "InferenceResult": (
        "1 ModelSpec model_spec, 2 ClassificationResult classification_result in result, "
        "3 RegressionResult regression_result in result"
    ),
    "RegressionResult": "1 Regression[] regressions",
    "Regression": "1 float value",
    "PredictionLog": (
        "1 LogMetadata log_metadata, 2 ClassifyLog classify_log in log_type, "
        "3 RegressLog regress_log in log_type, 4 MultiInferenceLog multi_inference_log in log_type, "
        "5 SessionRunLog session_run_log in log_type, 6 PredictLog predict_log in log_type, "
        "7 PredictStreamedLog predict_streamed_log in log_type"
    ),
    "LogMetadata": (
        "1 ModelSpec model_spec, 2 SamplingConfig sampling_config, 3 string[] saved_model_tags, "
        "4 int64 timestamp_secs, 5 string dc, 6 string request_origin, 7 string request_criticality, "
        "8 int64 safe_aggregation_privacy_key"
    ),
    "ClassifyLog": "1 ClassificationRequest request, 2 ClassificationResponse response",
    "RegressLog": "1 RegressionRequest request, 2 RegressionResponse response",
    "RegressionRequest": "1 ModelSpec model_spec, 2 Input input",
    "RegressionResponse": "1 RegressionResult result, 2 ModelSpec model_spec",
    "MultiInferenceLog": "1 MultiInferenceRequest request, 2 MultiInferenceResponse response",
    "SessionRunLog": "1 SessionRunRequest request, 2 SessionRunResponse response",
    "SessionRunRequest": (
        "1 ModelSpec model_spec, 2 .tensorflow.NamedTensorProto[] feed, 3 string[] fetch, "
        "4 string[] target, 5 .tensorflow.RunOptions options, 6 bool tensor_name_is_alias"
    ),
    "SessionRunResponse": "1 .tensorflow.NamedTensorProto[] tensor, 3 ModelSpec model_spec",
    "PredictLog": "1 PredictRequest request, 2 PredictResponse response",
    "PredictStreamedLog": "1 PredictRequest[] request, 2 PredictResponse[] response",
    "ReloadConfigRequest": "1 ModelServerConfig config, 2 string[] metric_names",
    "ReloadConfigResponse": "1 StatusProto status, 2 Metric[] metric",
    "Metric": "1 string name, 2 int64 int64_value_increase in value_increase",
    "SignatureDefMap": "1 .tensorflow.SignatureDef{} signature_def",
}
SERVING_ENUMS = {
    "PredictStreamedOptions.RequestState": "0 NONE, 1 SPLIT, 2 END_SPLIT, 3 CANCEL",
    "PredictRequest.RequestOptions.DeterministicMode": (
        "0 DETERMINISTIC_MODE_UNSPECIFIED, 1 FIXED_DECODER_SLOT"
    ),
    "ModelVersionStatus.State": "0 UNKNOWN, 10 START, 20 LOADING, 30 AVAILABLE, 40 UNLOADING, 50 END",
    "ModelType": "0 MODEL_TYPE_UNSPECIFIED, 1 TENSORFLOW, 2 OTHER",
}
