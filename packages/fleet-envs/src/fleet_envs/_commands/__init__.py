"""One module for each command, with `main(args)`. Each checks its input before it writes anything."""
