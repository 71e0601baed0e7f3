# Builds whose steps make no files, so that every run does them all.

.PHONY: chain side generate compile docs library

# A generator and what needs it are the longest path.
chain: compile docs
	./step plain-task 50
compile: generate
	./step plain-task 150
generate:
	./step marked-task 300
docs:
	./step plain-task 330

# The marked step is beside the longest path.
side: library generate
	./step plain-task 50
library:
	./step plain-task 450
