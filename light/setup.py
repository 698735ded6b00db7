"""Builds hf-retrieval-cls-light: the package of the folder above, with only the requirements of an exported model."""

import shutil
import tomllib
from pathlib import Path

from setuptools import find_namespace_packages, setup

full = tomllib.loads(Path("../pyproject.toml").read_text(encoding="utf-8"))
project = full["project"]
contents = full["tool"]["setuptools"]
shutil.copyfile("../LICENSE", "LICENSE")  # a wheel takes its licence only from this folder

setup(
    name=f"{project['name']}-light",
    version=project["version"],
    description=f"Runs the exported models of {project['name']}, without torch or transformers",
    license_expression=project["license"],
    python_requires=project["requires-python"],
    install_requires=Path("../hf_retrieval_cls/model/light_requirements.txt").read_text(encoding="utf-8"),
    packages=find_namespace_packages("..", **contents["packages"]["find"]),
    package_dir={"hf_retrieval_cls": "../hf_retrieval_cls"},
    package_data=contents["package-data"],
    entry_points={"console_scripts": [f"{name} = {target}" for name, target in project["scripts"].items()]},
)
