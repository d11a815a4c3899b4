"""Generate core's protobuf code from protos/. With --check, fail if the committed code has drifted."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("railwatch/v1", "railwatch/formats")


def generate(into: Path) -> None:
    source = ROOT / "protos"
    protos = sorted(str(path.relative_to(source)) for path in source.rglob("*.proto"))
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for outputs, names in (
        (("python", "mypy"), protos),
        (("grpc_python", "mypy_grpc"), ["railwatch/v1/control.proto", "railwatch/v1/monitor.proto"]),
    ):
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{source}"]
        command += [f"--{output}_out={into}" for output in outputs]
        subprocess.run([*command, *names], check=True, env=os.environ | {"PATH": search_path})
    for package in PACKAGES:
        (into / package / "__init__.py").write_text('"""Generated from protos/ by `make protos`."""\n')


def contents(root: Path) -> dict[Path, bytes]:
    paths = (path for package in PACKAGES for path in (root / package).glob("*.py*"))
    return {path.relative_to(root): path.read_bytes() for path in paths}


def main() -> None:
    if "--check" not in sys.argv:
        generate(ROOT / "core")
        return
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        if contents(Path(scratch)) != contents(ROOT / "core"):
            sys.exit("the generated code differs from protos/: run `make protos`")


if __name__ == "__main__":
    main()
