"""For pip. The package links to an installed rmcast of this version, or else carries its own."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
VERSION = re.findall(r"project\(rmcast VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]


def pkg_config(*arguments: str) -> list[str]:
    return shlex.split(subprocess.check_output(["pkg-config", *arguments], text=True))


def link_arguments(build: Path) -> list[str]:
    if subprocess.call(["pkg-config", f"--exact-version={VERSION}", "rmcast"]) == 0:
        folder = pkg_config("--variable=libdir", "rmcast")[0]
        return [*pkg_config("--libs", "rmcast"), f"-Wl,-rpath,{folder}"]
    options = [f"-DRMC_{name}=OFF" for name in ("TESTS", "EXAMPLES", "MAN", "FABRIC", "PYTHON")]
    subprocess.check_call(["cmake", "-S", ROOT, "-B", build, *options])
    subprocess.check_call(["cmake", "--build", build, "--parallel", "2", "-t", "rmcast_static"])
    flags = pkg_config("--libs", "--static", str(build / "rmcast.pc"))
    return [str(build / "librmcast.a") if flag == "-lrmcast" else flag for flag in flags]


class BuildNative(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        build = Path(self.build_temp).resolve()
        build.mkdir(parents=True, exist_ok=True)
        runpy.run_path(str(HERE / "make_native.py"))["write_source"](build / "_native.c")
        extension.sources = [str(build / "_native.c"), "fast_path.c"]
        extension.extra_link_args = link_arguments(build / "library")
        super().build_extension(extension)


setup(
    version=VERSION,
    cmdclass={"build_ext": BuildNative},
    ext_modules=[Extension("rmcast._native", [], [str(ROOT / "include")], py_limited_api=True)],
)
