"""The shape of a text: patterns run on it, since a million cells or messages have only a few."""

# Full-width forms, typographic minus signs and no-break spaces. NFKC would also turn 10² into 102.
PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("−–’\xa0\u202f\u2009", "--'   ")
NINES = str.maketrans("012345678", "9" * 9)


def shape_of(text: str) -> str:
    """The text with a 9 for every digit."""
    return text.translate(PLAIN).translate(NINES)
