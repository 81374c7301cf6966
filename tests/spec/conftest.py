import sys

import pytest

from surgery.methods import registry


@pytest.fixture(autouse=True)
def _restore_registry(monkeypatch):
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that installs a module and its entry points as pip does, in a temporary directory."""
    site_directory, module_names = tmp_path / "site-packages", []
    site_directory.mkdir()

    def install_plugin(module_name, source, entry_points):
        module_names.append(module_name)
        (site_directory / f"{module_name}.py").write_text(source, encoding="utf-8")
        (metadata_directory := site_directory / f"{module_name}-0.1.0.dist-info").mkdir()
        (metadata_directory / "METADATA").write_text(f"Name: {module_name}\nVersion: 0.1.0\n")
        lines = ["[surgery.methods]", *(f"{name} = {value}" for name, value in entry_points.items())]
        (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(site_directory)
        return site_directory

    yield install_plugin
    for module_name in module_names:
        sys.modules.pop(module_name, None)
