"""Runs clang-tidy for scripts/lint, turning the build's g++ and nvcc commands into ones that clang accepts."""

import argparse
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Command = list[str]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def read_commands(build: Path) -> dict[Path, Command]:
    """Each source file's command, with nvcc's option files written out."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = iter(shlex.split(entry["command"]))
        command: Command = []
        for word in words:
            if word == "--options-file":
                command += shlex.split(Path(entry["directory"], next(words)).read_text())
            else:
                command.append(word)
        commands[Path(entry["file"]).resolve()] = command
    return commands


def preprocessor_flags(command: Command) -> Command:
    flags = []
    words = iter(command)
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith("-isystem="):
            flags += word.split("=", 1)
        elif word.startswith(("-D", "-I", "-std=", "-fopenmp")):
            flags.append(word)
    return flags


def toolchain_flags(tools: Path, compiler: str) -> Command:
    """conda-forge's clang brings a sysroot of its own; these point it at the headers that the build uses."""
    return [
        "--no-default-config",
        "--sysroot=/",
        f"--target={output_of(compiler, '-dumpmachine')}",
        f"--gcc-install-dir={Path(output_of(compiler, '-print-libgcc-file-name')).parent}",
        f"-resource-dir={output_of(tools / 'bin/clang', '-print-resource-dir')}",
    ]


def cuda_flags(nvcc: str, build: Path) -> Command:
    toolkit = Path(nvcc).resolve().parent.parent
    # clang 21 includes a header that CUDA 13 has dropped.
    stand_ins = build / "lint-include"
    stand_ins.mkdir(exist_ok=True)
    (stand_ins / "texture_fetch_functions.h").touch()
    includes = [f"-isystem{toolkit / 'include/cccl'}", f"-idirafter{stand_ins}"]
    return ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", *includes]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the prefix that holds clang and clang-tidy")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    commands = read_commands(args.build)
    # The tests see every library, so their flags suit a file that this build leaves out, such as an example.
    fallback = next(command for path, command in commands.items() if path.name.endswith("_test.cpp"))
    toolchain = toolchain_flags(args.tools, fallback[0])

    def passes(source: Path) -> bool:
        command = commands.get(source.resolve())
        if command is None and (source.suffix == ".cu" or "cuda" in source.parts):
            print(f"{source}: not checked, as this build leaves it out", flush=True)
            return True
        command = command or fallback
        flags = toolchain + preprocessor_flags(command)
        if source.suffix == ".cu":
            flags += cuda_flags(command[0], args.build)
        tidy = [args.tools / "bin/clang-tidy", "--quiet", source, "--", *flags]
        result = subprocess.run(tidy, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode != 0:
            print(result.stdout, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = list(pool.map(passes, (file for file in args.files if file.suffix in (".cpp", ".cu"))))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
