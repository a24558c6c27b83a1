"""TensorFlow 1.15's names that `tf.compat.v1` lacks, and what each of them is today.

This file imports nothing, so that it can be read without starting TensorFlow.
"""

_OURS = "seqsmith.pipeline.programs.contrib"
_PRIVATE = "tensorflow.python"
_ESTIMATOR = "tensorflow_estimator.python.estimator"


def _from(package: str, source: str, names: str) -> dict[str, str]:
    """Returns entries for names that kept their last part. `source` ends with `.` or `:`."""
    return {f"{package}.{name}": source + name for name in names.split()}


def _modules(package: str, source: str, names: str) -> dict[str, str]:
    return {f"{package}.{name}": f"{source}.{name}:" for name in names.split()}


_TPU = {
    **_from(
        "contrib.tpu",
        "estimator.tpu.",
        "InputPipelineConfig RunConfig TPUConfig TPUEstimator TPUEstimatorSpec",
    ),
    **_from(
        "contrib.tpu",
        "tpu.",
        """CrossShardOptimizer batch_parallel bfloat16_scope core cross_replica_sum
        initialize_system outside_compilation replicate rewrite shard shutdown_system""",
    ),
    **_from("contrib.tpu", "tpu.experimental.", "DeviceAssignment Topology"),
    **_from("contrib.tpu", f"{_PRIVATE}.tpu.device_assignment:", "device_assignment"),
    **_from("contrib.tpu", f"{_PRIVATE}.tpu.tpu_feed:", "InfeedQueue"),
    **_from("contrib.tpu", f"{_PRIVATE}.tpu.training_loop:", "repeat while_loop"),
    **_from(
        "contrib.tpu",
        f"{_PRIVATE}.tpu.ops.tpu_ops:",
        """infeed_dequeue infeed_dequeue_tuple infeed_enqueue infeed_enqueue_tuple
        outfeed_dequeue outfeed_dequeue_tuple outfeed_enqueue outfeed_enqueue_tuple""",
    ),
    **_modules("contrib.tpu.proto", "tensorflow.core.protobuf.tpu", "compilation_result_pb2"),
    **_modules("contrib.tpu.python.ops", f"{_PRIVATE}.tpu.ops", "tpu_ops"),
    **_modules(
        "contrib.tpu.python.tpu",
        f"{_PRIVATE}.tpu",
        """bfloat16 datasets device_assignment session_support tensor_tracer topology tpu tpu_feed
        tpu_function tpu_optimizer tpu_sharding tpu_system_metadata training_loop""",
    ),
    **_modules(
        "contrib.tpu.python.tpu",
        f"{_ESTIMATOR}.tpu",
        "error_handling tpu_config tpu_context tpu_estimator util",
    ),
    **_from(
        "contrib.tpu.python.tpu.tpu",
        f"{_PRIVATE}.tpu.tpu_replication:",
        "_TPU_REPLICATE_ATTR outside_compilation",
    ),
    "contrib.cluster_resolver": "distribute.cluster_resolver",
    "contrib.cluster_resolver.UnionClusterResolver": "distribute.cluster_resolver.UnionResolver",
    "contrib.cluster_resolver.python.training.tpu_cluster_resolver": "distribute.cluster_resolver",
}

_DATA = {
    "contrib.data": "data.experimental",
    **_from(
        "contrib.data",
        f"{_OURS}.data:",
        "batch_and_drop_remainder padded_batch_and_drop_remainder sloppy_interleave",
    ),
}

_SUMMARY = {
    **_from(
        "contrib.summary",
        f"{_PRIVATE}.ops.summary_ops_v2:",
        """SummaryWriter always_record_summaries audio create_file_writer
        create_summary_file_writer eval_dir generic histogram image import_event initialize
        never_record_summaries record_summaries_every_n_global_steps scalar
        should_record_summaries summary_writer_initializer_op""",
    ),
    "contrib.summary.all_summary_ops": "summary.all_v2_summary_ops",
    "contrib.summary.flush": f"{_PRIVATE}.ops.summary_ops_v2:legacy_raw_flush",
    "contrib.summary.graph": f"{_PRIVATE}.ops.summary_ops_v2:graph_v1",
}

_TRAINING = {
    **_from("contrib.training", f"{_OURS}.hparams:", "HParams parse_values"),
    **_from("contrib.training", "train.", "checkpoints_iterator"),
    **_from(
        "contrib.training", f"{_PRIVATE}.training.checkpoint_utils:", "wait_for_new_checkpoint"
    ),
    **_from(
        "contrib.training",
        f"{_OURS}.training:",
        "clip_gradient_norms clip_gradient_norms_fn create_train_op",
    ),
    **_from(
        "contrib.opt",
        f"{_OURS}.opt:",
        """AdamWOptimizer DecoupledWeightDecayExtension LazyAdamOptimizer MomentumWOptimizer
        NadamOptimizer extend_with_decoupled_weight_decay""",
    ),
    "contrib.training.python.training.hparam": f"{_OURS}.hparams:",
}

_LAYERS = {
    **_from(
        "contrib.layers",
        f"{_OURS}.layers:",
        "dropout embed_sequence flatten fully_connected layer_norm linear one_hot_encoding softmax",
    ),
    **_from(
        "contrib.layers",
        f"{_OURS}.initializers:",
        """apply_regularization l1_l2_regularizer l1_regularizer l2_regularizer sum_regularizer
        variance_scaling_initializer xavier_initializer""",
    ),
    "contrib.layers.xavier_initializer_conv2d": f"{_OURS}.initializers:xavier_initializer",
    **_from("contrib.layers", f"{_OURS}.training:", "OPTIMIZER_CLS_NAMES optimize_loss"),
    **_modules("contrib.layers.python.layers", _OURS, "initializers layers"),
    "contrib.layers.python.layers.regularizers": f"{_OURS}.initializers:",
    "contrib.layers.python.layers.layer_norm": f"{_OURS}.layers:layer_norm",
    "contrib.seq2seq.sequence_loss": f"{_OURS}.seq2seq:sequence_loss",
}

_METRICS = {
    **_from(
        "contrib.metrics",
        f"{_OURS}.metrics:",
        """accuracy aggregate_metric_map aggregate_metrics f1_score streaming_accuracy
        streaming_auc streaming_concat streaming_covariance streaming_false_negatives
        streaming_false_positives streaming_mean_absolute_error streaming_mean_iou
        streaming_mean_relative_error streaming_mean_squared_error streaming_pearson_correlation
        streaming_precision streaming_precision_at_thresholds streaming_recall
        streaming_recall_at_k streaming_recall_at_thresholds streaming_root_mean_squared_error
        streaming_sensitivity_at_specificity streaming_sparse_average_precision_at_k
        streaming_sparse_precision_at_k streaming_sparse_recall_at_k
        streaming_specificity_at_sensitivity streaming_true_negatives streaming_true_positives""",
    ),
    "contrib.metrics.confusion_matrix": "confusion_matrix",
    "contrib.metrics.streaming_mean": "metrics.mean",
    "contrib.metrics.streaming_mean_tensor": "metrics.mean_tensor",
    "contrib.metrics.streaming_percentage_less": "metrics.percentage_below",
}

_FRAMEWORK = {
    **_from(
        "contrib.framework",
        f"{_OURS}.framework:",
        """assign_from_checkpoint_fn filter_variables get_local_variables get_model_variables
        get_name_scope get_trainable_variables get_variables get_variables_by_name
        get_variables_by_suffix get_variables_to_restore init_from_checkpoint list_variables
        load_checkpoint load_variable""",
    ),
    **_from(
        "contrib.framework",
        "train.",
        "assert_global_step create_global_step get_global_step get_or_create_global_step",
    ),
    **_from(
        "contrib.framework",
        "",
        """TensorSpec argsort assert_same_float_dtype assert_scalar
        convert_to_tensor_or_sparse_tensor is_tensor sort""",
    ),
    **_from(
        "contrib.framework",
        f"{_PRIVATE}.framework.smart_cond:",
        "smart_case smart_cond smart_constant_value",
    ),
    **_from(
        "contrib.framework",
        f"{_PRIVATE}.util.deprecation:",
        "deprecated deprecated_arg_values deprecated_args",
    ),
    **_modules("contrib.framework", f"{_PRIVATE}.util", "nest"),
    "contrib.framework.nest.is_sequence": "nest.is_nested",
    **_from("contrib.util", "", "make_ndarray make_tensor_proto"),
    "contrib.util.constant_value": "get_static_value",
}

_TAGGING = {
    **_from(
        "contrib.crf",
        f"{_OURS}.crf:",
        """crf_binary_score crf_decode crf_log_likelihood crf_log_norm crf_sequence_score
        crf_unary_score viterbi_decode""",
    ),
    **_modules("contrib.crf.python.ops", _OURS, "crf"),
    **_from(
        "contrib.rnn",
        "nn.rnn_cell.",
        """BasicLSTMCell BasicRNNCell DeviceWrapper DropoutWrapper GRUCell LSTMCell LSTMStateTuple
        MultiRNNCell RNNCell ResidualWrapper""",
    ),
    **_from("contrib.rnn", "nn.", "static_bidirectional_rnn static_rnn static_state_saving_rnn"),
    **_from(
        "contrib.rnn",
        f"{_OURS}.rnn:",
        "LSTMBlockCell LSTMBlockFusedCell TimeReversedFusedRNN stack_bidirectional_dynamic_rnn",
    ),
    **_from(
        "contrib.lookup",
        f"{_PRIVATE}.ops.lookup_ops:",
        """FastHashSpec HashTable HasherSpec IdTableWithHashBuckets KeyValueTensorInitializer
        MutableHashTable StrongHashSpec TextFileIdTableInitializer TextFileIndex
        TextFileInitializer TextFileStringTableInitializer index_table_from_file
        index_to_string_table_from_file""",
    ),
    **_from(
        "contrib.lookup",
        f"{_OURS}.lookup:",
        "index_table_from_tensor index_to_string index_to_string_table_from_tensor string_to_index",
    ),
}

_AROUND_ESTIMATOR = {
    "contrib.estimator.add_metrics": "estimator.add_metrics",
    "contrib.estimator.clip_gradients_by_norm": f"{_OURS}.training:clip_gradients_by_norm",
    # The hooks left contrib in 1.14, but programs that were written before still name them here.
    **_from(
        "contrib.estimator",
        "estimator.experimental.",
        """InMemoryEvaluatorHook build_raw_supervised_input_receiver_fn make_early_stopping_hook
        make_stop_at_checkpoint_step_hook stop_if_higher_hook stop_if_lower_hook
        stop_if_no_decrease_hook stop_if_no_increase_hook""",
    ),
    **_from("contrib.estimator", f"{_ESTIMATOR}.early_stopping:", "read_eval_metrics"),
    **_from("contrib.distribute", f"{_OURS}.distribute:", "MirroredStrategy"),
    **_from(
        "contrib.distribute",
        "distribute.",
        "OneDeviceStrategy get_replica_context get_strategy has_strategy in_cross_replica_context",
    ),
    **_from(
        "contrib.distribute", f"{_PRIVATE}.distribute.cross_device_ops:", "AllReduceCrossDeviceOps"
    ),
    "contrib.predictor.from_saved_model": f"{_OURS}.predictor:SavedModelPredictor",
    "contrib.compiler.jit.experimental_jit_scope": "xla.experimental.jit_scope",
    **_from("contrib.autograph", f"{_PRIVATE}.autograph.impl.api:", "convert do_not_convert"),
    **_from("contrib.autograph", "autograph.", "to_code to_graph"),
    # GPT-2's fine-tuners import this always, and use it only for --memory_saving_gradients.
    "contrib.graph_editor": f"{_OURS}.empty:",
}

_KERAS_LAYERS = "advanced_activations embeddings merge normalization recurrent wrappers"

_PRIVATE_PATHS = {
    "python.estimator": f"{_ESTIMATOR}:",
    # TensorFlow keeps a partial copy of Keras here, whose layers do not mix with `tf.keras`.
    "python.keras": "keras.src:",
    "python.keras.optimizer_v2": "keras.src.optimizers.legacy:",
    "python.keras.optimizer_v2.learning_rate_schedule": "keras.optimizers.schedules",
    **{f"python.keras.layers.{module}": "keras.layers" for module in _KERAS_LAYERS.split()},
    "python.util.nest.is_sequence": "nest.is_nested",
    "python.training.training_ops": f"{_PRIVATE}.ops.gen_training_ops:",
    **_modules("python.training.tracking", f"{_PRIVATE}.trackable", "base data_structures"),
    "pywrap_tensorflow.NewCheckpointReader": "train.NewCheckpointReader",
    "python.pywrap_tensorflow.NewCheckpointReader": "train.NewCheckpointReader",
    "python.framework.graph_util.convert_variables_to_constants": (
        "graph_util.convert_variables_to_constants"
    ),
    **_from(
        "python.framework.ops",
        "",
        """IndexedSlices Tensor convert_to_tensor_or_indexed_slices
        register_tensor_conversion_function""",
    ),
    **_from("python.ops.array_ops", "", "stack unstack"),
    **_from("python.ops.control_flow_ops", "", "Assert case cond switch_case while_loop"),
    **_from("python.ops.nn", "nn.", "bidirectional_dynamic_rnn dynamic_rnn raw_rnn static_rnn"),
    **_from("python.ops.variables", "", "is_variable_initialized"),
    **_from("python.ops.variables", f"{_PRIVATE}.ops.ref_variable:", "RefVariable"),
    **_from(
        "python.ops.resource_variable_ops",
        f"{_PRIVATE}.ops.ref_variable:",
        "_from_proto_fn _to_proto_fn",
    ),
    "python.ops.variables.VariableV1": "Variable",
    **_from("python.layers.normalization", "layers.", "BatchNormalization batch_normalization"),
    **_from("python.tpu.tpu", "tpu.", "outside_compilation"),
    **_from(
        "python.training.checkpoint_management",
        "train.",
        """CheckpointManager checkpoint_exists get_checkpoint_state latest_checkpoint
        remove_checkpoint update_checkpoint_state""",
    ),
    **{
        f"python.{package}.distribution_strategy_context": f"{_PRIVATE}.distribute.distribute_lib:"
        for package in ("distribute", "training")
    },
}

MOVED = {
    **_TPU,
    **_DATA,
    **_SUMMARY,
    **_TRAINING,
    **_LAYERS,
    **_METRICS,
    **_FRAMEWORK,
    **_TAGGING,
    **_AROUND_ESTIMATOR,
    **_PRIVATE_PATHS,
}
"""From a name under `tf` to its place under `tf.compat.v1`; or to `module:name` or `module:`."""

_SLIM = "the package tf-slim, as `import tf_slim as slim`"

REPLACEMENTS = {
    "config.experimental_list_devices": "tf.config.list_logical_devices",
    "contrib.checkpoint": "tf.train.Checkpoint",
    "contrib.cudnn_rnn": "tf.keras.layers.LSTM or tf.keras.layers.GRU",
    "contrib.data.read_batch_features": "tf.data.experimental.make_batched_features_dataset",
    "contrib.data.sliding_window_batch": "tf.data.Dataset.window",
    "contrib.distribute": "tf.distribute",
    "contrib.distributions": "tf.distributions, or the package tensorflow-probability",
    "contrib.eager": "tf.enable_eager_execution, tf.GradientTape and tf.function",
    "contrib.estimator": "tf.estimator, which has the heads as classes",
    "contrib.estimator.TowerOptimizer": "the optimizer itself",
    "contrib.estimator.forward_features": "a model_fn that puts the features in its predictions",
    "contrib.estimator.replicate_model_fn": "the model_fn itself, on one device",
    "contrib.framework": _SLIM,
    "contrib.graph_editor": "tf.recompute_grad to save memory",
    "contrib.keras": "tf.keras",
    "contrib.layers": _SLIM,
    "contrib.layers.batch_norm": "tf.layers.batch_normalization, or tf-slim's batch_norm",
    "contrib.layers.recompute_grad": "tf.recompute_grad",
    "contrib.learn": "tf.estimator",
    "contrib.legacy_seq2seq": "tf.nn.sparse_softmax_cross_entropy_with_logits for the loss",
    "contrib.lite": "tf.lite",
    "contrib.lookup": "tf.lookup",
    "contrib.losses": "tf.losses",
    "contrib.memory_stats": "tf.config.experimental.get_memory_info",
    "contrib.metrics": "tf.metrics, in which the labels come before the predictions",
    "contrib.mixed_precision": "tf.train.experimental.MixedPrecisionLossScaleOptimizer",
    "contrib.nccl": "tf.distribute.NcclAllReduce",
    "contrib.opt": "an optimizer of tf.train or of seqsmith.optimizers",
    "contrib.opt.MovingAverageOptimizer": "tf.train.ExponentialMovingAverage",
    "contrib.predictor": "tf.contrib.predictor.from_saved_model, on an exported model",
    "contrib.quantize": "tf.lite.TFLiteConverter, after training",
    "contrib.rnn": "tf.nn.rnn_cell or tf.keras.layers",
    "contrib.saved_model": "tf.saved_model",
    "contrib.seq2seq": "a decoding loop made with tf.while_loop",
    "contrib.signal": "tf.signal",
    "contrib.slim": _SLIM,
    "contrib.summary.create_db_writer": "tf.contrib.summary.create_file_writer",
    "contrib.tensorboard": "tensorboard.plugins",
    "contrib.tfprof": "tf.profiler",
    "contrib.tpu.AsyncCheckpointSaverHook": "tf.train.CheckpointSaverHook",
    "contrib.tpu.TPUDistributionStrategy": "tf.distribute.experimental.TPUStrategy",
    "contrib.tpu.keras_to_tpu_model": "tf.distribute.experimental.TPUStrategy",
    "contrib.training.bucket_by_sequence_length": "tf.data.experimental.bucket_by_sequence_length",
    "contrib.training.evaluate_repeatedly": "Estimator.evaluate in tf.train.checkpoints_iterator",
    "contrib.training.train": "tf.train.MonitoredTrainingSession",
    "data.experimental.CheckpointInputPipelineHook": "tf.data.Dataset.skip, to resume an input",
    "python.keras": "tf.keras",
    "python.training.tracking": "tf.train.Checkpoint",
    "tools.graph_transforms": "tensorflow.python.tools.optimize_for_inference_lib",
}
"""What to use for a name that is not provided, and for every name under it. The last match wins."""
