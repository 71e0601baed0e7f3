"""Writes the .pc files of an application with many libraries, which share their dependencies."""

from pathlib import Path


def write_package(name: str, requires: list[str]) -> None:
    fields = f"Name: {name}\nDescription: {name}\nVersion: 1.0\nRequires: {', '.join(requires)}\n"
    Path(f"packages/{name}.pc").write_text(fields)


Path("packages").mkdir(exist_ok=True)
bases = [f"base{number}" for number in range(30)]
libraries = [f"library{number}" for number in range(1800)]
groups = [f"group{number}" for number in range(30)]
for base in bases:
    write_package(base, [])
for library in libraries:
    write_package(library, bases)
for index, group in enumerate(groups):
    write_package(group, libraries[index :: len(groups)])
write_package("application", groups)
