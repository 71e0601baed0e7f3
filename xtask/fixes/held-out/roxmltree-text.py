"""Prints an element in which text and CDATA sections alternate."""

print("<text>" + "some text <![CDATA[a < b]]>" * 12_000 + "</text>")
