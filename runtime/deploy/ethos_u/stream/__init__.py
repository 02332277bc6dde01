"""An interpreter of Ethos-U command streams, in NumPy.

It follows what Arm's interface headers say of the hardware, not what a compiler meant. Commands run
one after another, so it cannot find a missing wait. `interpreter.CommandStream` runs a driver's
payload on given memory, and `archive.VelaArchive` runs Vela's raw output.
"""
