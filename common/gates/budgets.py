"""The largest relative L2 errors that pass, unless the user gives others."""

# The exporter and a runtime may order sums differently; real faults are orders larger.
EXPORT_BUDGET = 1e-4
FP16_BUDGET = 0.01
# Eight bits alone move a layer's result by about 1 %, and a network adds up dozens of those. At
# this much, classifiers keep nearly all the answers that were not near ties.
EIGHT_BIT_BUDGET = 0.05
