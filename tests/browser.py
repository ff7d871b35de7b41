"""A headless Chromium, and a title whose markup would run if a page did not escape it."""

import os
import shutil

import pytest
from selenium import webdriver

MARKUP_TITLE = "<img src=x onerror=document.title=1></ul><script>document.title=1</script>{{7*7}}"
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
]


def start_browser():
    browser_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    if not (browser_path and driver_path):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver_path))
