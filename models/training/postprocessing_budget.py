"""Adapts postprocessing to a model that was shrunk to fit a flash budget."""

from collections.abc import Collection

from msgspec.structs import replace

from ethotag.edge.model_format.postprocessing import MAX_NOVELTY_INPUT, Postprocessing


def list_required_features(postprocessing: Postprocessing | None) -> list[str]:
    """Return the features that detect a detached tag, a dead sensor or a scale error, at any budget."""
    if postprocessing is None:
        return []
    names = list(postprocessing.detachment.feature_names) if postprocessing.detachment else []
    detector = postprocessing.novelty
    if detector:
        ranges = zip(detector.feature_names, detector.input_ranges, strict=True)
        limited_names = [name for name, limits in ranges if limits != (0, MAX_NOVELTY_INPUT)]
        names += limited_names or detector.feature_names[:1]
    return list(dict.fromkeys(names))


def restrict_novelty_inputs(
    postprocessing: Postprocessing | None, feature_names: Collection[str]
) -> Postprocessing | None:
    """Drop the novelty inputs outside `feature_names`. Distances only fall, so false alarms do not rise."""
    if postprocessing is None or postprocessing.novelty is None:
        return postprocessing
    detector = postprocessing.novelty
    indices = [index for index, name in enumerate(detector.feature_names) if name in feature_names]
    restricted = replace(
        detector,
        log_features=[name for name in detector.log_features if name in feature_names],
        up_features=[name for name in detector.up_features if name in feature_names],
        centres=[[row[index] for index in indices] for row in detector.centres],
        weights=[[row[index] for index in indices] for row in detector.weights],
        input_ranges=[detector.input_ranges[index] for index in indices],
    )
    return replace(postprocessing, novelty=restricted)


def scale_switch_penalty(postprocessing: Postprocessing | None, score_factor: float) -> Postprocessing | None:
    """Convert the decoder's penalty for scores that were multiplied by `score_factor`."""
    if postprocessing is None or postprocessing.decoder is None:
        return postprocessing
    penalty = round(postprocessing.decoder.switch_penalty * score_factor)
    return replace(postprocessing, decoder=replace(postprocessing.decoder, switch_penalty=penalty))
