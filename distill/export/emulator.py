"""Calling one function of a linked program on an emulated core, and counting what that takes."""

import gc
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const, riscv_const

from distill.errors import RunError
from distill.export.cores import Core

_PAGE = 4096
_RAM, _STACK_BYTES, _RETURN = 0x20000000, 1 << 22, 0x1FFFF000
_TRANSLATED_BYTES = 1 << 25  # for the code that Unicorn translates; by itself it reserves 1 GiB
_UNUSED = b"\xa5"  # fills the stack, to show how far it was written


class Call(NamedTuple):
    result: int  # as an int32_t
    buffers: list[bytes]  # as the function left them
    instructions: int
    stack_bytes: int


class Emulator:
    def __init__(self, core: Core, elf: bytes) -> None:
        # Frees the earlier ones. Unicorn has no `close`, and a CPU with a hook refers to itself.
        gc.collect()
        file: Any = ELFFile(io.BytesIO(elf))
        self.core, self.entry = core, file["e_entry"]
        loaded = [each for each in file.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        self.flash_bytes = sum(
            each["sh_size"] for each in loaded if each["sh_type"] != "SHT_NOBITS"
        )
        symbols = file.get_section_by_name(".symtab").iter_symbols()
        self.functions = sorted(
            each.name for each in symbols if each["st_info"]["type"] == "STT_FUNC"
        )
        if core.is_arm:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            self.cpu.ctl_set_cpu_model(getattr(arm_const, core.model))
            names = ("SP", "LR", "R0", "R1", "R2", "R3")
            registers = [getattr(arm_const, f"UC_ARM_REG_{name}") for name in names]
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            self.cpu.ctl_set_cpu_model(getattr(riscv_const, core.model))
            names = ("SP", "RA", "A0", "A1", "A2", "A3")
            registers = [getattr(riscv_const, f"UC_RISCV_REG_{name}") for name in names]
        self.cpu.ctl_set_tcg_buffer_size(_TRANSLATED_BYTES)
        self.sp, self.link, *self.arguments = registers
        start = min(each["sh_addr"] for each in loaded) // _PAGE * _PAGE
        self.cpu.mem_map(
            start, _pages(max(each["sh_addr"] + each["sh_size"] for each in loaded) - start)
        )
        for section in loaded:
            self.cpu.mem_write(section["sh_addr"], section.data())
        self.cpu.mem_map(_RETURN, _PAGE)
        self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block)
        self.block_lengths: dict[tuple[int, int], int] = {}
        self.instructions, self.lowest_sp = 0, _RAM + _STACK_BYTES

    def call(self, buffers: Sequence[bytes]) -> Call:
        """The function's arguments are pointers to these."""
        top, cpu = _RAM + _STACK_BYTES, self.cpu
        sizes = [_pages(len(each)) for each in buffers]
        places = [top + sum(sizes[:i]) for i in range(len(sizes))]
        ram = _STACK_BYTES + sum(sizes)
        cpu.mem_map(_RAM, ram)
        depth = top - self.lowest_sp + (1 << 16)  # below this, only the stack pointer tells
        cpu.mem_write(top - min(depth, _STACK_BYTES), _UNUSED * min(depth, _STACK_BYTES))
        for register, place, content in zip(self.arguments, places, buffers, strict=False):
            cpu.reg_write(register, place)
            cpu.mem_write(place, content)
        cpu.reg_write(self.sp, top)
        cpu.reg_write(self.link, _RETURN | self.core.is_arm)
        self.instructions = 0
        try:
            cpu.emu_start(self.entry, _RETURN)
        except unicorn.UcError as error:
            raise RunError(
                f"the header failed on the emulated {self.core.name}: {error}."
            ) from None
        stack = cpu.mem_read(top - min(depth, _STACK_BYTES), min(depth, _STACK_BYTES))
        after = [
            bytes(cpu.mem_read(at, len(each))) for at, each in zip(places, buffers, strict=True)
        ]
        cpu.mem_unmap(_RAM, ram)
        result = (cpu.reg_read(self.arguments[0]) + 2**31) % 2**32 - 2**31
        return Call(
            result, after, self.instructions, max(len(stack.lstrip(_UNUSED)), top - self.lowest_sp)
        )

    def _on_block(self, cpu: Any, address: int, size: int, _: Any) -> None:
        """A block has no branch but at its end. As on a real core, a skipped instruction counts."""
        count = self.block_lengths.get((address, size))
        if count is None:
            code, at, count = cpu.mem_read(address, size), 0, 0
            while at < size:
                is_long = code[at + 1] >= 0xE8 if self.core.is_arm else code[at] & 3 == 3
                at, count = at + 2 + 2 * is_long, count + 1
            self.block_lengths[address, size] = count
            self.lowest_sp = min(self.lowest_sp, cpu.reg_read(self.sp))
        self.instructions += count


def _pages(size: int) -> int:
    return -(-max(size, 1) // _PAGE) * _PAGE
