"""Non-max suppression. The formats check none of its settings, and TF Lite pads its result."""

from __future__ import annotations

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.values import Symbol, tf

OPS = tuple(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5))


def require_settings(call: Call) -> None:
    limit, overlap = call.inputs[2:4]
    call.notes.require(limit >= 0, "negative_output_size")
    call.notes.require((overlap >= 0) & (overlap <= 1), "iou_threshold_out_of_range")


def without_padding(call: Call) -> list[Symbol]:
    """TF Lite always gives as many boxes as were asked for, and says apart how many of them count."""
    require_settings(call)
    boxes, scores, limit, overlap, *others = call.inputs
    least = others[0] if others else tf.constant(scores.dtype.min, scores.dtype)
    settings = {"iou_threshold": overlap, "score_threshold": least, "pad_to_max_output_size": True}
    # It fails if it is asked for no boxes.
    settings |= {"boxes": boxes, "scores": scores, "max_output_size": tf.maximum(limit, 1)}
    is_soft = call.op == "NonMaxSuppressionV5" and bool(call.constant(5))
    if is_soft:
        kept, lowered, count = tf.raw_ops.NonMaxSuppressionV5(**settings, soft_nms_sigma=others[1])
    else:
        kept, count = tf.raw_ops.NonMaxSuppressionV4(**settings)
    count = tf.minimum(count, limit)
    kept = kept[:count]
    results = [kept]
    if call.op == "NonMaxSuppressionV5":
        results.append(lowered[:count] if is_soft else tf.gather(scores, kept))
    if call.attr("pad_to_max_output_size"):
        results = [tf.concat([each, tf.zeros([limit - count], each.dtype)], 0) for each in results]
    return results if call.op in OPS[:2] else [*results, count]


REWRITES: Rewrites = dict.fromkeys(OPS, require_settings)
