"""Generate core/railwatch/v1 from protos/. With --check, fail if the committed code has drifted."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("railwatch/v1")


def generate(into: Path) -> None:
    protos = sorted(path.name for path in (ROOT / "protos" / PACKAGE).glob("*.proto"))
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for outputs, names in (
        (("python", "mypy"), protos),
        (("grpc_python", "mypy_grpc"), ["control.proto"]),
    ):
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}"]
        command += [f"--{output}_out={into}" for output in outputs]
        command += [str(PACKAGE / name) for name in names]
        subprocess.run(command, check=True, env=os.environ | {"PATH": search_path})
    (into / PACKAGE / "__init__.py").write_text('"""Generated from protos/ by `make protos`."""\n')


def contents(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*.py*")}


def main() -> None:
    if "--check" not in sys.argv:
        generate(ROOT / "core")
        return
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        if contents(Path(scratch)) != contents(ROOT / "core"):
            sys.exit("core/railwatch/v1 differs from protos/: run `make protos`")


if __name__ == "__main__":
    main()
