/* The application, between the addresses _application and _model_memory. */
INCLUDE generated/addresses.ld
ENTRY(_start)

SECTIONS {
    .text _application : { KEEP(*(.entry)) *(.text .text.*) }
    .data : { *(.rodata .rodata.* .srodata .srodata.* .data .data.* .sdata .sdata.*) }
    .bss (NOLOAD) : { _fbss = .; *(.bss .bss.* .sbss .sbss.*) _ebss = .; }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
ASSERT(_ebss <= _model_memory, "the application overlaps the model's memory")
