"""Prints a script that counts the lines that a long function runs, as a coverage tool does."""

print("local function work(x)")
for step in range(200):
    print(f"  x = (x * 3 + {step}) % 1001")
print("  return x")
print("end")
print("local lines = 0")
print('debug.sethook(function() lines = lines + 1 end, "l")')
print("for i = 1, 25000 do work(i) end")
print("print(lines)")
