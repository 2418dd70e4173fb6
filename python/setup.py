"""Builds sharp's libraries with Meson, and puts them in the package.

SHARP_BUILD names a build folder to use in place of a new one.
"""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

SOURCE = Path(__file__).resolve().parent.parent
UNUSED_PARTS = ("tools", "openmpi", "mpich", "nccl", "man", "tests")
# Each library, and the folder in which the others look for it.
LIBRARIES = {
    "src/client/libsharp-client.so": "lib",
    "prov/libsharp-fi.so": "lib/libfabric",
    "prov/libsharp-engine.so": "lib/libfabric",
}


class BuildWithLibraries(build_py):
    def run(self) -> None:
        super().run()
        if shutil.which("meson") is None:
            raise SystemExit(f"Meson is not on the PATH; see {SOURCE}/docs/development.md#building")
        build = Path(os.environ.get("SHARP_BUILD") or SOURCE / "build-python")
        if not (build / "build.ninja").exists():
            options = [f"-D{part}=disabled" for part in UNUSED_PARTS]
            subprocess.run(["meson", "setup", *options, str(build), str(SOURCE)], check=True)
        subprocess.run(["ninja", "-C", str(build), *LIBRARIES], check=True)
        for library, folder in LIBRARIES.items():
            destination = Path(self.build_lib, "sharp_torch", folder)
            destination.mkdir(parents=True, exist_ok=True)
            shutil.copy(build / library, destination)


class PlatformDistribution(Distribution):
    """The wheel is for this platform alone."""

    def has_ext_modules(self) -> bool:
        return True


setup(cmdclass={"build_py": BuildWithLibraries}, distclass=PlatformDistribution)
