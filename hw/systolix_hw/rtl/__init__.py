"""The core in Amaranth. `core` connects the other modules. Data passes through them in this order:

    axi_read_port -> burst_reader -> loader -> activation_buffer
    -> im2col_unit (address_generator, padding_inserter, winograd_input_transform) -> im2col_buffer
    -> array_controller (pass_sequencer) -> systolic_array -> accumulators
    -> output_unit (requantize_lane: rounder, activation_unit, requantize_multiplier; beat_packer)
    -> write_buffer -> axi_write_port

The loader also fills `weight_buffer` (read through `winograd_weight_transform`) and
`channel_constants`, and the output unit can store to the activation buffer. `control_registers` is
the host's interface. `instruction_dispatcher` fetches the program and sends each instruction to the
`instruction_queue` of one of three engines: the loader, the im2col unit or the output unit.
`common` has the generic building blocks. Latencies are defined in `spec.timing`.
"""
