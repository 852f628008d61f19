"""The native module lies here, beside the libraries, so that it finds their plugins."""
