"""An ambiguous file raises one error, whose suggested params read the expected rows."""

import json
from datetime import UTC, datetime

import pytest
from ruamel.yaml import YAML

from ncf.core.errors import UserError
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from tests.ingest.reading import read_log, read_rows

DAYS = [
    datetime(*day, tzinfo=UTC)
    for day in [(2023, 11, 28), (2023, 12, 5), (2024, 1, 20), (2024, 2, 3)]
]
ROWS = [(user, 10 + 2 * user + index, day) for user in (1, 2, 3) for index, day in enumerate(DAYS)]
EXPECTED_EVENTS = [(str(user), str(item), day.timestamp()) for user, item, day in ROWS]


def build_text(header, line_template, rows=ROWS):
    """Return the header, if any, and one line for each row.

    The template's fields are u (user), i (item), d (datetime), t (epoch seconds), r (rating),
    n (row index) and k (index within the user's rows).
    """
    lines = header.splitlines()
    for index, (user, item, day) in enumerate(rows):
        seconds = int(day.timestamp())
        rating = 1 + (user + item) % 5
        lines.append(
            line_template.format(u=user, i=item, d=day, t=seconds, r=rating, n=index, k=index % 4)
        )
    return "".join(f"{line}\n" for line in lines)


def get_error_message(path, content, **settings):
    with pytest.raises(UserError) as caught:
        read_log(path, content, **settings)
    return str(caught.value)


def read_events(path, content=None, **settings):
    """Return (user, item, time) for each row."""
    return [(user, item, time) for user, item, _, time in read_rows(path, content, **settings)]


def read_with_suggested_params(path, content):
    """Return the events that the params block of the first error reads."""
    message = get_error_message(path, content)
    params = YAML(typ="safe").load(message.partition("\n\n")[2])
    block = params["source"]
    assert block.pop("path") == str(path)
    return read_events(path, **block, **params.get("binarize", {}))


PLAIN_LOG = build_text("user,item,time", "{u},{i},{t}")
LOG_WITH_TITLES = build_text("user\titem\ttime\ttitle", "{u}\t{i}\t{t}\tTune {n}.")
AMBIGUOUS_FILES = {
    "guests": PLAIN_LOG
    + "".join(f"{u},{i},1700000000\n" for u in ("0", "NULL", "\\N") for i in range(5)),
    "a guest 0": PLAIN_LOG + "".join(f"0,{i},1700000000\n" for i in range(20, 40)),
    "no item": PLAIN_LOG + "1,(not set),1700000000\n" * 6,
    "dates as items": build_text("", "{u},{d:%Y-%m-%dT%H:%M:%SZ},{i},{r}"),
    "seconds as items": build_text("", "{u},{t},{i}"),
    "time, then rating": build_text("", "{u}\t{i}\t{t}\t{r}"),
    "a row number first": build_text("", "{n},{u},{i},{t}"),
    "a category and an event type": build_text("", "{u},{i},77{i},buy,{t}")
    + "1,99,7799,pv,1700000000\n",
    "year first": build_text("user,item,date", "{u},{i},{d:%y/%m/%d}"),
    "day first": build_text("user,item,date", "{u},{i},{d:%d%m%Y}").replace(",0", ","),
    "a duration": build_text("user,item,time,watched_at", "{u},{i},{r}00,{d:%Y-%m-%d}"),
    "line numbers": build_text("user,Item #,Item Name,time", "{u},1,{i},{t}").replace(
        "1,1,13", "1,2,13"
    ),
    "review ids": build_text("user,content_id,product name,time", "{u},r{n},{i},{t}"),
    "an unknown name": build_text("member,Date,itemDescription", "{u},{d:%Y-%m-%d},{i}"),
    "a blank rating": build_text("user,item,rating,time", "{u},{i},{r},{t}").replace(",4,", ",,"),
    "event types": build_text("user,item,time,what", "{u},{i},{t},purchase")
    + "1,9,1800000000,cart\n",
    "an open quote": LOG_WITH_TITLES.replace("Tune 3.", '"Tune 3.'),
    "two stray quotes": LOG_WITH_TITLES.replace("Tune 3.", '"Tune 3.').replace(
        "Tune 7.", 'Mix 12"'
    ),
    "a stray byte": LOG_WITH_TITLES.replace("Tune 1.", "été").encode().replace(b"Tune 2.", b"\xe9"),
    "a zone": build_text("user,item,time", "{u},{i},{d:%Y-%m-%d} 01:00:00 BST"),
    "several at once": build_text(
        "user,user name,item,action,date", "{u},n{u},{i},buy,{d:%y.%m.%d}"
    )
    + "NA,n,1,buy,24.01.01\n" * 9
    + "1,n,1,view,24.01.01\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AMBIGUOUS_FILES)
def test_suggested_params_read_expected_rows(name, tmp_path):
    assert (
        read_with_suggested_params(tmp_path / "log.txt", AMBIGUOUS_FILES[name]) == EXPECTED_EVENTS
    )


@pytest.mark.slow
def test_duplicate_matches_raise_one_error_and_prefer_finer_time(tmp_path):
    lines = [
        {
            "reviewTime": "11 28, 2023",
            "reviewerID": user,
            "asin": item,
            "reviewerName": "x",
            "unixReviewTime": time,
        }
        for user, item, time in EXPECTED_EVENTS
    ]
    path = tmp_path / "a.json"
    text = "\n".join(map(json.dumps, lines))
    assert read_with_suggested_params(path, text) == EXPECTED_EVENTS
    assert get_error_message(path, text).count("could each be") == 2


def test_month_values_are_ambiguous_with_plain_numbers(tmp_path):
    path = tmp_path / "a.csv"
    text = "user,item,date\n1,1,11.2023\n1,2,1.202\n"
    month_starts = [
        datetime(*month, 1, tzinfo=UTC).timestamp() for month in [(2023, 11), (2020, 1)]
    ]
    assert [time for *_, time in read_with_suggested_params(path, text)] == month_starts
    assert [row[3] for row in read_rows(path, time_format="number")] == [11.2023, 1.202]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN_LOG + "1,99,0\n", "1 unlikely time.*line 14"),
        (build_text("user,item,date", "{u},{i},{d:%Y-%m-%d}") + "1,99,9999-12-31\n", "9999-12-31"),
        (build_text("user,item,time", "{u},{i},1.70{n}1E+09"), "lost their last digits"),
        (build_text("user,item,time", "{u},{i},7"), "same value in every row"),
        (
            build_text("user,item,date", "{u}{n},{k},{d:%Y-%m-%d}", ROWS * 2),
            "user.*nearly every row",
        ),
        (build_text("user,item,date", "{u},x{k},{d:%Y-%m-%d}", ROWS * 2), "release date"),
        (build_text("user,item,rating", "{u},{i},{t}"), "rating, but it holds times"),
        (build_text("user,item,time", "7,{i},{t}"), "only one user"),
        (build_text("user,item,time", "{u},{i},{d:%Y-%m-%d} 01:00 XYZ"), "unknown time zone"),
        ('user\titem\n1\t"odd bob" band\n', "closes before the end.*`quoting: false`"),
    ],
)
def test_implausible_values_raise(text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read_log(tmp_path / "a.csv", text)


@pytest.mark.parametrize(
    "text",
    [
        build_text("", "{u}\t{i}\t{t}"),
        build_text("", "{u}\t{i}\t{r}\t{t:,}"),
        build_text("", "{u} {i} {r}\t{t}"),
        build_text("user item\ttime", "{u} {i}\t{t}"),
        build_text("user,item,date", "{u},{i},{d:%d/%m/%y}"),
        build_text("user,item,date", "{u},{i},{d:%Y%m%d%H%M}"),
        build_text("user,item,time,country", "{u},{i},{t},c{k}"),
        build_text("user,item,time,event", "{u},{i},{t},purchase"),
        LOG_WITH_TITLES.replace("Tune 3.", '"Weird Al" Yankovic'),
        LOG_WITH_TITLES.replace("Tune 3.", '"Two\nlines\twith\tfour\tcells"'),
    ],
)
def test_unambiguous_file_is_read_without_error(text, tmp_path):
    assert read_events(tmp_path / "a.txt", text) == EXPECTED_EVENTS


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_LOG + "".join(f"0,{i},1700000000\n" for i in range(6)),
        PLAIN_LOG + "1,NA,1700000000\n2,NA,1700000001\n",
        build_text("user,item,time", "{u},{i},{k}"),
        build_text("", "{u},16{i}000000,{r},{t}"),
    ],
    ids=["user 0", "item NA", "order numbers", "long ids"],
)
def test_valid_values_that_resemble_anomalies_are_kept(text, tmp_path):
    assert len(read_rows(tmp_path / "a.csv", text)) == text.count("\n") - text.startswith("user")


def test_dropped_rows_are_counted_once(tmp_path):
    text = "user,item,kind\n0,1,buy\n1,0,buy\nNULL,1,buy\n,1,view\n2,,buy\n"
    block = YAML(typ="safe").load("{missing_ids: {user: [0, NULL]}, where: {kind: buy}}")
    log = read_log(tmp_path / "a.csv", text, **block)
    assert len(log.events) == 1
    assert log.dropped_counts == {"not_in_where": 1, "no_user": 2, "no_item": 1}
    assert "'buy' (4)" in get_error_message(tmp_path / "a.csv", text, where={"kind": ["Buy"]})


def test_missing_user_0_does_not_drop_item_0(tmp_path):
    text = AMBIGUOUS_FILES["a guest 0"] + "1,0,1700000000\n"
    assert read_with_suggested_params(tmp_path / "a.csv", text) == [
        *EXPECTED_EVENTS,
        ("1", "0", 1.7e9),
    ]


def test_date_components_suggest_no_time_and_random_split(tmp_path):
    header = "user,item,rating,date_day,date_month,date_year"
    (tmp_path / "a.csv").write_text(build_text(header, "{u},{i},{r},{d.day},{d.month},{d.year}"))
    with pytest.raises(UserError, match=r"(?s)time: none.*method: random") as caught:
        read_source(SourceSettings(path=str(tmp_path / "a.csv")), needs_times=True)
    assert "date_day" not in str(caught.value)


def test_override_that_fails_to_read_is_not_suggested(tmp_path):
    message = get_error_message(
        tmp_path / "a.csv", build_text("user,item,time,date", "{u},{i},noon,{d:%Y-%m-%d}")
    )
    assert 'Write `time: "date"`.' in message
    invalid_text = AMBIGUOUS_FILES["event types"].replace("1701129600", "soon", 1)
    message = get_error_message(tmp_path / "a.csv", invalid_text)
    assert all(fragment in message for fragment in ("event types", "source.where", '"soon"'))
    assert "source:" not in message


def test_summary_shows_examples_and_time_range(tmp_path):
    messages = read_log(tmp_path / "a.csv", PLAIN_LOG).messages
    assert messages[1] == "  user: column \"user\": 3 distinct, such as '1', '2', '3'"
    assert messages[4].endswith("from 2023-11-28 to 2024-02-03")


def test_summary_counts_distinct_times(tmp_path):
    rows = (f"u{n % 40},i{n % 37},{1_700_000_000 + n * n % 307}\n" for n in range(900))
    messages = read_log(tmp_path / "a.csv", "user,item,time\n" + "".join(rows)).messages
    assert ": 154 distinct" in messages[4]  # 0, and the 153 squares modulo a prime


@pytest.mark.parametrize(("zone", "hours"), [("EST", -5), ("EDT", -4), ("CET", 1), ("CEST", 2)])
def test_time_zone_names_are_applied(zone, hours, tmp_path):
    rows = read_rows(tmp_path / "a.csv", f"user,item,time\n1,1,2024-02-03 00:00:00 {zone}")
    assert rows[0][3] == DAYS[3].timestamp() - 3600 * hours


def test_research_layouts_are_read(tmp_path):
    path = tmp_path / "a.txt"
    expected = [("1", "11", 0), ("1", "12", 1), ("2", "12", 2)]
    assert read_events(path, "1 11\n1 12\n2 12\n", columns={"time": "file_order"}) == expected
    assert read_with_suggested_params(path, "1 11 12\n\n2 12\n3\n") == expected
    assert read_log(path, layout="lists").dropped_counts["no_item"] == 1
    counted = read_with_suggested_params(path, "2 11 12\n1 12\n1 13\n")
    pairs = [(user, item) for user, item, _ in counted]
    assert pairs == [("0", "11"), ("0", "12"), ("1", "12"), ("2", "13")]
