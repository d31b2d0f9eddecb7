"""A linker for rustc that binds to glibc 2.28, through Zig's copy of that version's symbols."""

import os
import platform
import subprocess
import sys

# Zig would put its own C++ library and unwinder in their place, but libtorch throws through the system's.
SYSTEM_LIBRARIES = {"-lstdc++": "libstdc++.so", "-lgcc_s": "libgcc_s.so.1"}
# It is libtorch.so that brings in CUDA, where the installed PyTorch has that.
BESIDE_PYTORCH = ["-Wl,-rpath,$ORIGIN/../torch/lib", "-Wl,--no-as-needed", "-ltorch"]


def translated(argument: str) -> list[str]:
    """What Zig is given for one of rustc's arguments."""
    if argument in SYSTEM_LIBRARIES:
        return [
            subprocess.check_output(
                ["c++", f"-print-file-name={SYSTEM_LIBRARIES[argument]}"], text=True
            ).strip()
        ]
    # The first is this machine's libtorch; the others choose and tune a linker.
    return [] if argument.startswith(("-Wl,-rpath", "-fuse-ld", "-B", "-Wl,-O", "-lgomp")) else [argument]


if __name__ == "__main__":
    arguments = [part for argument in sys.argv[1:] for part in translated(argument)]
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.28", "-s"]
    # This machine's C++ library needs a newer glibc; a user's own copy of it will not.
    os.execv(zig[0], [*zig, *arguments, "-Wl,--allow-shlib-undefined", *BESIDE_PYTORCH])
