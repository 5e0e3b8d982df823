"""Takes a file out of a package, without installing it."""

import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory


@cache
def file_in_wheel(requirement, path):
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--ignore-requires-python", "--quiet"]
    with TemporaryDirectory() as folder:
        subprocess.run([*download, "--only-binary=:all:", "--dest", folder, requirement], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(path)
