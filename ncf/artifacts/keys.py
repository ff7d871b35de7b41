"""The file names, keys and column names that model directories and exports store.

Stored files must open in every later release, so the values here never change. Lower layers define
what they write themselves: `ncf.protocol.result_keys` has the ranks and top tables, and
`ncf.core.tensor_files` the format version and checksum of a weights file.
"""

from typing import Final

# The files of a model directory. The patterns take the name of a split.
METADATA_FILE: Final = "facts.json"
RANKS_FILE_PATTERN: Final = "ranks-{}.parquet"
TOP_FILE_PATTERN: Final = "top-{}.parquet"

# In facts.json, in the metadata of a weights file, and in an export's model.json.
MODEL: Final = "model"
SEED: Final = "seed"
SETTINGS: Final = "settings"
USER_COUNT: Final = "users"
ITEM_COUNT: Final = "items"
EPOCHS: Final = "epochs"  # the epoch that validation chose, or null
MEMBERS: Final = "members"  # of a blend only: a list with each one's MODEL, SEED and SETTINGS

# In facts.json, and in the metadata of a model directory's weights files.
FITTED_ON: Final = "fitted_on"  # the names of the splits that the model was fitted on
FALLBACK: Final = "fallback"  # the weight of popularity in the scores

# In facts.json only.
USES_ORDER: Final = "uses_order"
CURVE: Final = "curve"  # one record per epoch

# In model.json, and in the metadata of an export's weights file.
REPEATS: Final = "repeats"  # binarize.repeats
THRESHOLD: Final = "threshold"  # binarize.threshold
SOURCE_SCHEMA: Final = "source_schema"
DATA_UNTIL: Final = "data_until"  # where split.test_until cut the log, or null
VALIDATION: Final = "validation"  # ranking -> metric -> mean, or null with no validation split
# With event types, `ncf.data.event_types` adds the keys of their names and of the targets.

# In model.json only.
FORMAT: Final = "format"
SOURCE: Final = "source"  # the `source` block of params.yaml, without its defaults
COMMIT: Final = "commit"
LAST_EVENT: Final = "last_event"
CHECKSUMS: Final = "sha256"  # by relative path
INSTALL_CHECKSUMS: Final = "install_sha256"  # of requirements.txt and the wheel; no load reads them
PROBE_SCORES: Final = "scores"  # absent in format 1

# Columns of an export's users.parquet and items.parquet.
ID_COLUMN: Final = "id"
ROW_COLUMN: Final = "row"  # users: the row in seen.safetensors, and in the model if is_fitted
IS_FITTED_COLUMN: Final = "is_fitted"  # users
TITLE_COLUMN: Final = "title"  # items
POPULARITY_COLUMN: Final = "users"  # items: the number of positive interactions
TREND_COLUMN: Final = "trend"  # items: the score of `trending`, if it ran on a log with dates

# Columns of an export's item_vectors.parquet, with TITLE_COLUMN between them.
VECTOR_ITEM_COLUMN: Final = "item"
VECTOR_COLUMN: Final = "vector"
