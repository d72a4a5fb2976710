"""The SoC's Migen modules. Only this package imports LiteX."""
