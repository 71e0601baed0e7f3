"""Prints a manifest whose edges all share one dyndep file, and writes that file."""

EDGES = 1700

print("rule touch\n  command = touch $out")
with open("input.dd", "w") as dyndeps:
    print("ninja_dyndep_version = 1", file=dyndeps)
    for edge in range(EDGES):
        print(f"build out/{edge}.o: touch || input.dd\n  dyndep = input.dd")
        print(f"build out/{edge}.o: dyndep", file=dyndeps)
