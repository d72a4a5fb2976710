/* The ROM, with the symbols that LiteX's start-up code needs. The stack is the rest of the SRAM. */
INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS {
    .text : { KEEP(*crt0*(.text)) *(.text .text.* .rodata .rodata.* .srodata*) . = ALIGN(4); } > rom
    .data : { _fdata = .; *(.data .data.* .sdata .sdata.*) . = ALIGN(4); _edata = .; } > sram AT > rom
    .bss (NOLOAD) : { _fbss = .; *(.bss .bss.* .sbss .sbss.*) . = ALIGN(4); _ebss = .; } > sram
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
_fdata_rom = LOADADDR(.data);
_script = _fdata_rom + SIZEOF(.data);
_fstack = ORIGIN(sram) + LENGTH(sram);
