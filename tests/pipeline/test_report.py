"""The HTML report, in a headless browser."""

from tests.browser import MARKUP_TITLE
from tests.logs import create_clustered_events


def write_source_with_markup(directory):
    """Write log.csv and items.csv, with HTML in every user id and item title."""
    events = create_clustered_events()
    event_lines = [f"<b>{user}</b>,{item},{time}\n" for user, item, _, time in events]
    (directory / "log.csv").write_text("user,item,time\n" + "".join(event_lines))
    items = {item for _, item, _, _ in events}
    item_lines = [f"{item},{MARKUP_TITLE}\n" for item in items]
    (directory / "items.csv").write_text("item,title\n" + "".join(item_lines))


def test_report_shows_the_results_and_escapes_user_text(project, browser):
    write_source_with_markup(project.root)
    project.set_params(
        {
            "source.path": "log.csv",
            "source.items": "items.csv",
            "split.method": "time",
            "split.test_from": "2001-09-22",
            "run.baselines": ["popularity", "ease"],
            "ease.half_life": 5,
            "ease.fallback": 1e-9,
            "evaluate_set.max_full_pairs": 160 * 50,
        }
    )
    project.repro()

    assert "50 sampled users of 120" in project.run("ncf", "metrics")
    browser.get((project.root / "data/report.html").as_uri())
    page_text = browser.find_element("tag name", "body").text
    ease_ndcg = project.read_json("metrics/test.json")["ease"]["full"]["ndcg@10"]
    for expected in (
        MARKUP_TITLE,
        "User <b>",
        "ease * +",
        "against ease",
        "The data is log.csv: 1,920 interactions of 120 users with 160 items, from 2001-09-09",
        "sample of 50 of",
        f"{ease_ndcg:.4f}",
    ):
        assert expected in page_text
    assert browser.title == "Recommender report"
    assert not browser.find_elements("css selector", "img, script, link")
    assert len(browser.find_elements("tag name", "svg")) == 6
    assert not browser.get_log("browser")  # a blocked request would be logged
    for width in (1300, 380):
        viewport = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", viewport)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
