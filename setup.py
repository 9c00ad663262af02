"""Installs each top-level folder X as the package sidelab.X, and campaigns/api as sidelab itself."""

from setuptools import find_packages, setup

FOLDERS = ["gateware", "firmware", "lab", "analysis", "targets", "campaigns"]
DATA_SUFFIXES = ["c", "h", "S", "ld", "v", "sv", "j2", "js", "toml", "json"]
packages = find_packages(
    include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)], exclude=["campaigns.api"]
)

setup(
    packages=["sidelab", *(f"sidelab.{package}" for package in packages)],
    package_dir={"sidelab": "campaigns/api", **{f"sidelab.{folder}": folder for folder in FOLDERS}},
    package_data={"": ["py.typed", *(f"**/*.{suffix}" for suffix in DATA_SUFFIXES)]},
)
