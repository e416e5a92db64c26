"""What `Group` and `Executable` are built from: devices, memory, bootstrap and failures."""
