"""From a `.tosa` file to what a device runs, through Arm's compilers."""
