"""Maps a trained model's classes and animals to those of a study."""

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.host.parsing.names import casefold_name
from ethotag.host.study.labels import Ethogram
from ethotag.host.study.study import Study
from ethotag.models.data.provenance import Provenance


def match_ethogram(model: Model, study: Study, name: str | None = None) -> Ethogram:
    """Return an ethogram with the model's classes, in its order, and the study's labels for each.

    Without `name`, the labels come from a study ethogram that has every class, preferably the one that the
    model was trained with. If there is none, a class covers its own name and its labels in training.
    """
    if name is not None:
        requested = study.ethogram(name)
        if not set(model.classes) <= set(requested.classes):
            raise EthotagError(
                f"the model's classes are {', '.join(model.classes)}, and ethogram {name} lacks some of them",
                "Omit `ethogram`",
                study.path,
                code=ErrorCode.MODEL_MISMATCH,
            )
        return Ethogram(name, {class_name: requested.labels[class_name] for class_name in model.classes})

    trained = Provenance.from_model(model).ethogram
    compatible = [
        ethogram for ethogram in study.ethograms.values() if set(model.classes) <= set(ethogram.classes)
    ]
    if compatible:
        selected = next((ethogram for ethogram in compatible if ethogram.name == trained.name), compatible[0])
        return Ethogram("model", {class_name: selected.labels[class_name] for class_name in model.classes})
    return Ethogram(
        "model",
        {class_name: [class_name, *trained.labels.get(class_name, [])] for class_name in model.classes},
    )


def find_training_animals(model: Model, study: Study) -> list[str]:
    """Return the study's animals that the model was trained on. Names match case-insensitively."""
    training_names = set(map(casefold_name, Provenance.from_model(model).animals))
    return sorted({track.animal for track in study.tracks if casefold_name(track.animal) in training_names})
