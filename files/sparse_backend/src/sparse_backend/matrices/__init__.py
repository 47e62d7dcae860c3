"""Weight matrices of every type, repacked for the kernels that multiply them."""
