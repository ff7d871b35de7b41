"""Resolve the type names of new events against those of a model's source."""

from itertools import compress

import numpy as np
import pyarrow.compute as pc

from ncf.core.arrow import build_string_array, to_numpy
from ncf.core.settings import format_suggestion
from ncf.data.event_batch import EventBatch
from ncf.data.event_types import EventTypes
from ncf.data.schema import EVENT, IS_TARGET
from ncf.serving.id_index import UNKNOWN_SCALAR

MAX_EXAMPLES = 5
MAX_EXAMPLE_LENGTH = 80


def resolve_batch_types(
    batch: EventBatch, event_types: EventTypes, reads_types: bool, model_name: str
) -> EventBatch:
    """Return the events that the model can use, with a warning for each reason to skip one.

    If the model `reads_types`, they have the columns EVENT and IS_TARGET. Otherwise they are the
    targets. In a batch without types, every event has the first target type.
    """
    if batch.type_names is None:
        codes = np.full(len(batch.items), event_types.names.index(event_types.targets[0]))
    else:
        known_names = build_string_array(event_types.names)
        codes = to_numpy(pc.index_in(batch.type_names, known_names).fill_null(UNKNOWN_SCALAR))
    is_known = codes >= 0
    is_target = event_types.mark_targets(codes)

    warnings = list(batch.warnings)
    if batch.type_names is not None and not is_known.all():
        unknown_names = list(compress(batch.type_names.to_pylist(), ~is_known))
        warnings.append(_describe_unknown_types(unknown_names, event_types))
    if reads_types:
        columns = {**batch.columns, EVENT: codes.astype(np.int16), IS_TARGET: is_target}
        batch = batch._replace(columns=columns)
    elif skipped_count := np.count_nonzero(is_known & ~is_target):
        warnings.append(
            f"Skipped {skipped_count:,} event(s) whose type is not "
            f"{' or '.join(map(repr, event_types.targets))}: {model_name} cannot read event types, "
            "so it uses only targets."
        )
    batch = batch._replace(type_names=None, warnings=tuple(warnings))
    return batch.filter_events(is_known if reads_types else is_target)


def _describe_unknown_types(unknown_names: list[str], event_types: EventTypes) -> str:
    """Return a warning, given the type name of each event that is skipped."""
    examples = [name[:MAX_EXAMPLE_LENGTH] for name in dict.fromkeys(unknown_names)][:MAX_EXAMPLES]
    return (
        f"Skipped {len(unknown_names):,} event(s) of a type that the model does not know: "
        f"{', '.join(map(repr, examples))}. "
        + format_suggestion(examples[0], list(event_types.names))
    )
