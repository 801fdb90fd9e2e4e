"""Building for an Arduino, and running that in simavr.

On Debian: apt-get install gcc-avr avr-libc arduino-core-avr simavr
"""

import re
import shutil
import subprocess
from pathlib import Path

CORE = Path("/usr/share/arduino/hardware/arduino/avr")
IS_INSTALLED = bool(shutil.which("avr-g++") and shutil.which("simavr")) and CORE.exists()
_BOARDS = {"uno": ("atmega328p", "standard"), "mega": ("atmega2560", "mega")}
_SOURCES = ("main.cpp", "Print.cpp", "HardwareSerial.cpp", "HardwareSerial0.cpp", "abi.cpp")


def build(sketch, board):
    """An ELF file, with the sketch's headers taken from this folder; and its flash and RAM."""
    mcu, variant = _BOARDS[board]
    core = CORE / "cores/arduino"
    flags = [f"-mmcu={mcu}", "-DF_CPU=16000000L", "-Os", "-ffunction-sections", "-fdata-sections"]
    flags += ["-Wl,--gc-sections", "-I.", f"-I{core}", f"-I{CORE / 'variants' / variant}"]
    Path("sketch.cpp").write_text(f"#include <Arduino.h>\n{sketch}")
    in_c = [*core.glob("wiring*.c"), core / "hooks.c", core / "WInterrupts.c"]
    subprocess.run(["avr-gcc", *flags, "-w", "-c", *in_c], check=True)
    files = ["sketch.cpp", *(core / name for name in _SOURCES), *(f"{c.stem}.o" for c in in_c)]
    subprocess.run(["avr-g++", *flags, "-std=gnu++11", *files, "-o", "sketch.elf"], check=True)
    sizes = subprocess.check_output(["avr-size", "sketch.elf"], text=True).split("\n")[1]
    code, data, zeroed = map(int, sizes.split()[:3])
    return Path("sketch.elf"), code + data, data + zeroed


def first_line(elf, board):
    """That it prints on its serial port, within a minute."""
    command = ["timeout", "60", "simavr", "-m", _BOARDS[board][0], "-f", "16000000", elf]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as simavr:
        line = simavr.stderr.readline().decode()
        simavr.terminate()
    return re.sub(r"\x1b\[\d+m", "", line).strip().rstrip(".")
