"""The generator: reads a TOSA specification and writes a backend. It never imports torch."""
