"""Write a source file and read it as the pipeline does."""

from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.preprocessing.reindex import reindex_log


def read_log(path, content=None, **settings):
    """Return the EventLog of `path`, after writing `content` (text or bytes) to it if given."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(SourceSettings(path=str(path), **settings))


def read_rows(path, content=None, targets=None, **settings):
    """Return (user id, item id, rating, time) for each row that is kept, or each of `targets`."""
    result = reindex_log(read_log(path, content, **settings))
    user_ids = result.users["id"].to_pylist()
    item_ids = result.items["id"].to_pylist()
    interactions = result.interactions
    if targets:
        names = result.metadata["event_types"]
        is_target = [names[code] in targets for code in interactions["event"].to_pylist()]
        interactions = interactions.filter(is_target).drop_columns("event")
    rows = zip(*interactions.to_pydict().values(), strict=True)
    return [(user_ids[user], item_ids[item], rating, time) for user, item, rating, time in rows]
