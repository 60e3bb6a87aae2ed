"""The file formats that hold tasks: bytes in, records out, and back."""
