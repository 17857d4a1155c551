"""Looks into the spool of a recording that is still running."""
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ASSAY
from jobs import wait_for


def list_spooled_functions():
    spool_path, = [*Path().glob("*.spool"), *Path().glob("*.ranks/*/*/*.live")]
    with tempfile.TemporaryDirectory() as directory:
        copy_path = shutil.copy(spool_path, f"{directory}/copy.assay.spool")
        result = subprocess.run([ASSAY, "report", "--json", copy_path], capture_output=True, timeout=60)
    return [row["name"] for row in json.loads(result.stdout)["functions"]] if result.returncode == 0 else []


def wait_until_spooled(function_name):
    wait_for(lambda: function_name in list_spooled_functions())
