"""Puts the manual page into the wheel. It is written from the parsers at every build."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ManualPage(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version == "editable":
            return  # It would go stale; 'qyard man' does not.
        path = os.path.join(self._folder.name, "qyard.1")
        with open(path, "wb") as page:
            command = [sys.executable, "-B", "-m", "qyard", "man"]
            subprocess.run(command, cwd=os.path.join(self.root, "src"), stdout=page, check=True)
        build_data["shared_data"][path] = "share/man/man1/qyard.1"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
