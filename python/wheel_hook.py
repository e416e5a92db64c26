"""Puts the programs and the runtime into the wheel. It builds them as the scripts do, unless
TPO_WHEEL_FROM names a finished build folder."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REQUIRED = ["bin/tpo", "bin/tpo-run", "include/tpo.h", "lib/libtpo-runtime.so.0"]
OPTIONAL = ["bin/tpo-profile", "bin/tpo-selftest", "lib/libtpo-cuda.so"]


class NativeFiles(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.prefix = Path(tempfile.mkdtemp(prefix="tpo-wheel-"))
        # pip's isolation would follow the scripts into the Python environment that they make.
        environment = {name: each for name, each in os.environ.items() if name != "PYTHONPATH"}
        command = [Path(self.root) / "scripts" / "lib" / "install.sh", self.prefix]
        if subprocess.run(["bash", *command], env=environment, check=False).returncode:
            shutil.rmtree(self.prefix)
            raise RuntimeError("cannot build tpo; the cause is above, and see docs/install.md")

        for name in REQUIRED + [each for each in OPTIONAL if self.find(each)]:
            if (path := self.find(name)) is None:
                raise RuntimeError(f"the build has no {name}")
            if version == "editable":
                target = Path(self.root) / "python" / "tpo" / "_native" / name
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                shutil.copy(path, target)
            else:
                build_data["force_include"][str(path)] = f"tpo/_native/{name}"
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.prefix)

    def find(self, name: str) -> Path | None:
        """Some systems install libraries into lib64."""
        folder, file = name.split("/")
        return next((each.resolve() for each in self.prefix.glob(f"{folder}*/**/{file}")), None)
