"""What an NPU takes and what it runs fast, as the files in `specs/npus` state it."""
