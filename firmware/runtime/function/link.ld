/* In place of runtime/link.ld, for a user's function. The program lies at the top of the RAM and the stack
 * below it, so a stack that overflows leaves the RAM, and the bus monitor traps. That takes no instruction
 * in the code under test, and no frame is so large that it could jump the guard. */
INCLUDE memory.ld
ENTRY(_reset)

SECTIONS
{
    .reset _ram_base : { KEEP(*(.reset)) }
    _stack_bottom = .;

    /* Keeps the sections that code may reach by __start_NAME alone, for which Zig passes on no option.
     * As .bss is writable, this rule places none of them, and each keeps its name. */
    .named : ONLY_IF_RO { KEEP(*([A-Za-z_]*)) *(.bss) }

    /* The linker repeats its layout until this settles. The host refuses a program that leaves no room. */
    _alignment = MAX(MAX(MAX(32, ALIGNOF(.text)), MAX(ALIGNOF(.rodata), ALIGNOF(.data))),
                     MAX(MAX(ALIGNOF(.tdata), ALIGNOF(.bss)), ALIGNOF(.noinit)));
    _stack_top = ALIGN(_ram_base + MAX(_ram_bytes - MIN(_program_bytes + _alignment, _ram_bytes), 16), _alignment);

    /* Code in a section of the user's own is code to `locate` too. */
    .text _stack_top : { KEEP(*(.text.start)) *(.text .text.*) INPUT_SECTION_FLAGS(SHF_EXECINSTR) *(.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    /* There is one thread, which uses the initial values where they are. */
    .tdata : { KEEP(*(.tdata.start)) *(.tdata .tdata.*) *(.tbss .tbss.*) }
    _thread_data = ADDR(.tdata);
    .data : {
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(4);
        _constructors_start = .;
        KEEP(*(.preinit_array))
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) SORT_BY_INIT_PRIORITY(.ctors.*)))
        KEEP(*(.init_array .ctors))
        _constructors_end = .;
    }
    .bss (NOLOAD) : ALIGN(4) { _bss_start = .; *(.bss .bss.* .sbss .sbss.* COMMON) . = ALIGN(4); _bss_end = .; }
    .noinit (NOLOAD) : { *(.noinit .noinit.*) _end = .; }
    _program_bytes = _end - _stack_top;

    /* The program never exits, so no destructor is due. */
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment .fini_array .fini_array.* .dtors .dtors.*) }
}
