"""The set-up script, on made-up folders and wheels."""

import tempfile
import unittest
import zipfile
from pathlib import Path

import libtorch


def header(version: str) -> str:
    parts = zip(["MAJOR", "MINOR", "PATCH"], version.split("."), strict=True)
    return "".join(f"#define TORCH_VERSION_{name} {number}\n" for name, number in parts)


class SetUp(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def unpack(self, version: str, libraries: list[str]) -> Path:
        wheel = self.folder / "torch.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(f"torch/{libtorch.VERSION_HEADERS[0]}", header(version))
            for name in ["__init__.py", *(f"lib/{library}" for library in libraries)]:
                archive.writestr(f"torch/{name}", "")
        libtorch.unpack([wheel], libtorch.this_platform("Darwin", "arm64"), self.folder / "libtorch")
        return self.folder / "libtorch"

    def test_only_the_cpp_side_of_a_macos_wheel_is_kept(self) -> None:
        needed = ["libc10.dylib", "libomp.dylib", "libtorch.dylib", "libtorch_cpu.dylib"]
        folder = libtorch.checked(self.unpack("2.11.0", [*needed, "libtorch_python.dylib"]))
        self.assertEqual(sorted(path.name for path in (folder / "lib").iterdir()), needed)

    def test_a_wheel_that_lacks_a_library_is_refused(self) -> None:
        with self.assertRaisesRegex(libtorch.SetupError, "lack libtorch_cpu.dylib"):
            self.unpack("2.11.0", ["libc10.dylib"])

    def test_a_wrong_version_names_both(self) -> None:
        folder = self.unpack("2.9.1", list(libtorch.PLATFORMS["Darwin", "arm64"].libraries))
        with self.assertRaisesRegex(libtorch.SetupError, r"holds libtorch 2\.9\.1.*libtorch 2\.11\.0"):
            libtorch.checked(folder)

    def test_a_folder_without_libtorch_is_refused(self) -> None:
        with self.assertRaisesRegex(libtorch.SetupError, "does not hold libtorch"):
            libtorch.checked(self.folder)

    def test_an_unsupported_platform_gets_a_way_out(self) -> None:
        with self.assertRaisesRegex(libtorch.SetupError, "not Windows on AMD64.*WSL"):
            libtorch.this_platform("Windows", "AMD64")
