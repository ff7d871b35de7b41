"""Save ALS factors as a model that Cornac's or Recotem's server can load.

This script runs in the peer's virtual environment, so it cannot import ncf.
"""

# mypy: disable-error-code="import-not-found"

import argparse
import json
import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix


def save_cornac_model(arrays: dict[str, np.ndarray], output_directory: Path) -> None:
    """Save WMF, which is Cornac's model for Hu et al. (2008), with its training set."""
    from cornac.data import Dataset
    from cornac.models import WMF

    user_indices = {user_id: index for index, user_id in enumerate(arrays["user_ids"].tolist())}
    item_indices = {item_id: index for index, item_id in enumerate(arrays["item_ids"].tolist())}
    seen = build_seen_matrix(arrays).tocoo()
    train_set = Dataset(*seen.shape, user_indices, item_indices, (seen.row, seen.col, seen.data))
    factors = {"U": arrays["users"], "V": arrays["items"]}
    model = WMF(k=arrays["items"].shape[1], trainable=False, verbose=False, init_params=factors)
    model.fit(train_set).save(str(output_directory), save_trainset=True)


def save_recotem_model(arrays: dict[str, np.ndarray], output_directory: Path) -> None:
    """Save a recipe named `als`, and its signed artifact as `recotem train` writes it."""
    from irspack import IALSRecommender
    from recotem._idmap import IDMappedRecommender
    from recotem.artifact.io import write_artifact
    from recotem.artifact.signing import KeyRing

    factor_count = arrays["items"].shape[1]
    model = IALSRecommender(build_seen_matrix(arrays), n_components=factor_count, train_epochs=0)
    trainer = model.learn().trainer_as_ials.core_trainer
    trainer.user = arrays["users"]
    trainer.item = arrays["items"]
    artifact_path = str(output_directory / "als.recotem")
    header = {
        "recipe_name": "als",
        "best_class": type(model).__name__,
        "recotem_version": version("recotem"),
        "irspack_version": version("irspack"),
    }
    write_artifact(
        IDMappedRecommender(model, arrays["user_ids"].tolist(), arrays["item_ids"].tolist()),
        header,
        KeyRing(os.environ["RECOTEM_SIGNING_KEYS"]),
        artifact_path,
        versioning="always_overwrite",
    )
    recipe = {
        "name": "als",
        "source": {"type": "csv", "path": "log.csv"},  # required, but only training reads it
        "schema": {"user_column": "user", "item_column": "item"},
        "training": {"algorithms": ["IALS"]},
        "output": {"path": artifact_path, "versioning": "always_overwrite"},
    }
    (output_directory / "als.yaml").write_text(json.dumps(recipe))


def build_seen_matrix(arrays: dict[str, np.ndarray]) -> csr_matrix:
    """Return the (users, items) matrix with 1 for each seen pair."""
    entries = np.ones(len(arrays["seen_items"]))
    shape = (len(arrays["users"]), len(arrays["items"]))
    return csr_matrix((entries, arrays["seen_items"], arrays["seen_offsets"]), shape)


def main() -> None:
    savers = {"cornac": save_cornac_model, "recotem": save_recotem_model}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=savers)
    parser.add_argument("arrays", type=Path, help="an .npz file of factors, ids and seen items")
    parser.add_argument("output_directory", type=Path)
    options = parser.parse_args()
    savers[options.peer](dict(np.load(options.arrays)), options.output_directory)


if __name__ == "__main__":
    main()
