"""Prints records whose fields have varied names."""

import string

fields = "".join(f"<{letter}_field>1</{letter}_field>" for letter in string.ascii_lowercase)
print("<records>" + f"<record>{fields}</record>" * 10 + "</records>")
