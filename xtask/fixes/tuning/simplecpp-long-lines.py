"""Prints long macros that are full of shifts and comparisons."""

terms = " | ".join(f"((x < {bit}) << {bit})" for bit in range(60))
for macro in range(400):
    print(f"#define MASK_{macro}(x) ({terms})")
