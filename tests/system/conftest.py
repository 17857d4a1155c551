import os

import pytest

import harness
from cluster import hosts, slurm  # noqa: F401
from skip_policy import pytest_sessionfinish  # noqa: F401

# These change what runs inside the program, or how it is started, and hardly what Assay's own process does.
VARIANTS = {"mpi", "interface", "policy", "compiler", "form"}


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="run one of each test's variants, in turn, and no browser")
    parser.addoption("--full", action="store_true", help="stress the recorders at full size, and check how their time and memory grow")


def pytest_collection_modifyitems(config, items):
    groups = {}
    for item in items if config.getoption("--brief") else []:
        values = item.callspec.params if hasattr(item, "callspec") else {}
        groups.setdefault((item.function, repr({name: values[name] for name in values if name not in VARIANTS})), []).append(item)
    if groups:
        items[:] = [group[i % len(group)] for i, group in enumerate(groups.values())]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("ALLINEA_", "FORGE_", "OMP_", "ASSAY_", "MPICC", "SLURM_", "PMI")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def programs_folder(tmp_path_factory):
    harness.built_folder = tmp_path_factory.mktemp("programs")
