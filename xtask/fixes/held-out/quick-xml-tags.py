"""Prints a drawing whose elements have long attributes."""

points = " ".join(f"L {x}.5 {x * 7 % 100}.25" for x in range(20))
print("<svg>" + f'<path class="outline" d="M 0 0 {points}"/>\n' * 10_000 + "</svg>")
