"""5G NR tables and formulas, evaluated on the host to fill the small tables that kernels gather from."""
