"""Describe a loaded model: its version, the end of its data and its validation metrics."""

import hashlib
import json
from typing import Any

from ncf.artifacts import keys
from ncf.serving.recommender import Recommender

VERSION_LENGTH = 12


def describe_model(recommender: Recommender) -> dict[str, Any]:
    """Return `model.info`, which holds only JSON's types."""
    metadata = recommender.metadata
    return {
        "model": recommender.model_name,
        "version": _compute_version(recommender),
        "data_end": metadata.get(keys.LAST_EVENT),
        "validation": metadata.get(keys.VALIDATION),
        "users": len(recommender.users),
        "items": len(recommender.items),
        "commit": metadata.get(keys.COMMIT),
        "accepts_events": recommender.accepts_events,
    }


def _compute_version(recommender: Recommender) -> str:
    """Return a digest of the export's checksums, and of any catalog that was applied to it."""
    digest = hashlib.sha256()
    if checksums := recommender.metadata.get(keys.CHECKSUMS):
        digest.update(json.dumps(checksums, sort_keys=True).encode())
    else:  # a tested model has no export
        for _, array in sorted(recommender.model.weights().items()):
            digest.update(array.tobytes())
    digest.update(recommender.catalog_digest)
    return digest.hexdigest()[:VERSION_LENGTH]
