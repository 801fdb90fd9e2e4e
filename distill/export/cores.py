"""The microcontroller cores that a header can be measured on, and the compilers for them."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from distill.errors import RunError

_ARM_GCC = ("arm-none-eabi-gcc",)
_RISCV_GCC = (
    "riscv-none-elf-gcc",
    "riscv32-unknown-elf-gcc",
    "riscv64-unknown-elf-gcc",
    "riscv32-esp-elf-gcc",
)
_FLAGS = (
    "-O2 -ffreestanding -ffunction-sections -fdata-sections -fno-unwind-tables -Wl,--gc-sections"
)


@dataclass(frozen=True)
class Core:
    name: str
    model: str  # Unicorn's
    programs: tuple[str, ...]  # the usual names of its GCC
    gcc: str  # the flags that select it
    zig: str
    issue_width: int = 1  # the most instructions that it starts in a cycle

    @property
    def is_arm(self) -> bool:
        return self.name.startswith("cortex")


CORES = {
    core.name: core
    for core in (
        Core(
            "cortex-m0plus",
            "UC_CPU_ARM_CORTEX_M0",
            _ARM_GCC,
            "-mcpu=cortex-m0plus -mthumb",
            "-target thumb-freestanding-eabi -mcpu=cortex_m0plus",
        ),
        Core(
            "cortex-m4f",
            "UC_CPU_ARM_CORTEX_M4",
            _ARM_GCC,
            "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
        ),
        Core(
            "cortex-m7",
            "UC_CPU_ARM_CORTEX_M7",
            _ARM_GCC,
            "-mcpu=cortex-m7 -mthumb -mfpu=fpv5-sp-d16 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m7+fp_armv8d16sp",
            issue_width=2,
        ),
        Core(
            "rv32imc",
            "UC_CPU_RISCV32_BASE32",
            _RISCV_GCC,
            "-march=rv32imc -mabi=ilp32 -mno-relax",
            "-target riscv32-freestanding-none -mcpu=generic_rv32+m+c",
        ),
    )
}


@dataclass(frozen=True)
class CrossCompiler:
    name: str  # with its version
    command: list[str]
    libraries: list[str]  # the compiler's own, for what the core lacks, such as floating point

    @classmethod
    def find(cls, core: Core) -> "CrossCompiler | None":
        """$CROSS_CC, or else the core's GCC on the PATH, or else Zig's clang."""
        named = shlex.split(os.environ.get("CROSS_CC", ""))
        gcc = named or list(filter(shutil.which, core.programs))[:1]
        if gcc and named != ["zig"]:
            name = f"{Path(gcc[0]).name} {_run([*gcc, '-dumpversion']).strip()}"
            return cls(name, [*gcc, *core.gcc.split(), "-nostdlib"], ["-lgcc"])
        if not find_spec("ziglang"):
            return None
        zig = [sys.executable, "-m", "ziglang"]
        flags = [*core.zig.split(), "-fomit-frame-pointer", "-fno-sanitize=all"]
        return cls(f"zig cc {_run([*zig, 'version']).strip()}", [*zig, "cc", *flags], [])

    def link(self, sources: dict[str, str], entry: str) -> bytes:
        """An ELF file with the function `entry` of main.c, and only what that needs."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, text in sources.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            files = ["main.c", "-o", "main.elf", *self.libraries]
            _run([*self.command, *_FLAGS.split(), f"-Wl,--entry={entry}", *files], folder)
            return Path(folder, "main.elf").read_bytes()


def _run(command: list[str], folder: str | None = None) -> str:
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise RunError(f"cannot run {command[0]}: {error.strerror}. Check CROSS_CC.") from None
    if done.returncode:
        raise RunError(
            f"{command[0]} could not build for the target. CROSS_CC names another compiler, and "
            f"CROSS_CC=zig the one from pip. It said:\n{done.stderr[:2000]}"
        )
    return done.stdout
