"""The largest relative L2 errors that pass, unless the user gives others."""

# The exporter and a runtime may order sums differently; real faults are orders larger.
EXPORT_BUDGET = 1e-4
FP16_BUDGET = 0.01
