"""From an `ExportedProgram` to a `TosaGraph`, in one walk."""
