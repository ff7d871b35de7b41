"""The page at `/`, in a real browser."""

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from ncf.serving.service import ListService
from tests.browser import MARKUP_TITLE
from tests.serving.http.servers import ServerProcess, build_shop, publish_shop, wait_until


def find_element(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def read_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return browser.execute_script(script, selector)


def wait_for_list(browser, result):
    expected = [item["title"] for item in result.items]
    assert expected
    wait_until(lambda: read_texts(browser, "#list .title") == expected)


def submit_key(browser, key):
    key_input = find_element(browser, "#key")
    wait_until(key_input.is_displayed)
    key_input.clear()
    key_input.send_keys(key + "\n")


@pytest.mark.slow
def test_page_lists_items_with_reasons_and_escapes_titles(browser, tmp_path):
    service = ListService(build_shop(MARKUP_TITLE))
    publish_shop(tmp_path / "live", MARKUP_TITLE)
    with ServerProcess(tmp_path / "live", api_key="secret") as server:
        browser.get(server.url)
        submit_key(browser, "wrong")
        wait_until(lambda: "rejected" in find_element(browser, "#page-error").text)
        submit_key(browser, "secret")
        wait_for_list(browser, service.recommend())
        assert set(read_texts(browser, "#list .reason")) == {"Trending"}

        find_element(browser, "#search").send_keys("157")
        wait_until(lambda: read_texts(browser, "#matches li") == [f"{MARKUP_TITLE} 157"])
        find_element(browser, "#matches button").click()
        wait_for_list(browser, service.recommend(after=["157"]))
        assert read_texts(browser, "#list .reason")[0] == f"Because of {MARKUP_TITLE} 157"

        for summary in browser.find_elements(By.CSS_SELECTOR, "#columns summary"):
            summary.click()
        Select(find_element(browser, "#columns select")).select_by_visible_text("<i>garden</i>")
        find_element(browser, "#columns input[step]").send_keys("50")
        where = {"category": "<i>garden</i>", "price": {"min": 50}}
        wait_for_list(browser, service.recommend(after=["157"], where=where))

        find_element(browser, "#basket button").click()
        find_element(browser, "#sample-user").click()
        result = service.recommend(service.sample_users(1)[0], where=where)
        wait_for_list(browser, result)
        find_element(browser, "#list .similar").click()
        wait_for_list(browser, service.similar(result.items[0]["item"], where=where))

        find_element(browser, "#k").send_keys("999")
        wait_until(lambda: "Invalid `k`" in find_element(browser, "#list-error").text)

    assert browser.title == "ncf"
    assert not read_texts(browser, "main :is(img, script, i)")
    # The only messages are the 4xx responses: no script error, and no violation of the policy.
    assert {entry["source"] for entry in browser.get_log("browser")} == {"network"}
