from ncf.pipeline.pins import list_dependency_pins

REQUIREMENTS = {
    "demo-root": [
        "demo-plain[fast]",
        'demo-marked>=1; os_name != "java"',
        'demo-both; python_version ~= "3.0"',
        'demo-elsewhere; os_name == "java"',
        'demo-unrequested; extra == "docs"',
        "demo-not-installed",
    ],
    "demo-plain": [
        "demo-both",
        'demo-extra; (os_name == "java" or "3" in python_version) and extra == "fast"',
    ],
    "demo-marked": ['demo-nested; python_version < "4"'],
    "demo-nested": ["demo-marked"],
    "demo-both": [],
    "demo-elsewhere": [],
    "demo-extra": [],
    "demo-unrequested": [],
}


def test_pins_keep_and_inherit_markers(tmp_path, monkeypatch):
    for name, requirements in REQUIREMENTS.items():
        directory = tmp_path / f"{name.replace('-', '_')}-1.0.dist-info"
        directory.mkdir()
        lines = [f"Name: {name}", "Version: 1.0"]
        lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
        (directory / "METADATA").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    assert list(list_dependency_pins("demo-root")) == [
        "demo-both==1.0",
        'demo-extra==1.0; "3" in python_version or os_name == "java"',
        'demo-marked==1.0; os_name != "java"',
        'demo-nested==1.0; os_name != "java" and python_version < "4"',
        "demo-plain==1.0",
    ]
