"""Leaves out the dependencies that have no wheel for a free-threaded Python.

No environment marker tells such a Python from another, and pip would try to compile them.
"""

import sys
import sysconfig
import tomllib
from pathlib import Path

from setuptools import setup

project = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text("utf-8"))
missing = ()
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    missing = ("pygraphviz", "safetensors", *["llvmlite"] * (sys.version_info < (3, 14)))
listed = project["tool"]["gradwalk"]["dependencies"]
setup(install_requires=[line for line in listed if not line.startswith(missing)])
