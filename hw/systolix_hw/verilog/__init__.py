"""The Verilog back end: translates Amaranth's statements, not its netlist, to Verilog-2005.

`emit.convert` runs these passes over the representation of `ir`:

    lowering        Amaranth's fragments to modules, with `signals` (nets and struct fields),
                    `values`, `statements` and `combinational` (continuous assignments)
    connectivity    gives each module a port for every net that crosses its boundary
    inlining        removes unread wires, and wires that only connect a port
    temporaries     declares a wire for each subexpression that cannot be written inline
    names           gives each net a legal identifier that is unique in its module
    printer         writes each module, with `syntax` for expressions

`builders` constructs and simplifies expressions for all of them. `generated` caches the result.
"""
