/* One RAM holds everything. The build writes memory.ld, with _ram_base and _ram_bytes. */
INCLUDE memory.ld
ENTRY(_start)

SECTIONS
{
    . = _ram_base;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) . = ALIGN(4); _constants_end = .; }
    .data : { *(.data .data.* .sdata .sdata.*) . = ALIGN(4); }
    .bss (NOLOAD) : { _bss_start = .; *(.bss .bss.* .sbss .sbss.* COMMON) . = ALIGN(4); _bss_end = .; }
    .noinit (NOLOAD) : { *(.noinit .noinit.*) }
    _end = .;
    _stack_top = _ram_base + _ram_bytes;
    /DISCARD/ : { *(.eh_frame .comment) }
}

ASSERT(_end + 1024 <= _stack_top, "the firmware does not fit in the SoC's RAM with 1 KiB of stack")
